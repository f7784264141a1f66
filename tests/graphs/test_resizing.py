"""One compiled trunk serves every size of image."""

from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, picture

from stackfold.data.images.decode import Decoding
from stackfold.members import checkpoints, compiling, kinds
from stackfold.members.trunks import Trunk
from stackfold.store.cache import Cache
from stackfold.store.model import MemberFiles
from stackfold.store.records import MemberRecord

PARITY = np.load(REPOSITORY / "tests" / "fixtures" / "parity.npz")


def files_of(spec, depth, image_size, network_size):
    record = MemberRecord(
        name="member",
        backbone=spec.name,
        declaration=spec.declaration(),
        weights_id="owner/name@commit",
        depth=depth,
        image_size=image_size,
        network_size=network_size,
        decoding=Decoding(),
        flips=False,
        precision="float32",
        head="logreg",
        head_search={},
        class_weights=False,
        fine_tuning=None,
        data_fingerprint="",
        n_folds=2,
        seed=0,
    )
    return MemberFiles(Path("unused"), record)


@pytest.mark.parametrize(
    ("name", "depth"), [("vit", "tail"), ("siglip", "head"), ("convnext", "head")]
)
def test_another_size_needs_no_keras_and_gives_what_keras_gives(
    name, depth, cpu, tmp_path, monkeypatch
):
    for key in PARITY:
        if key.startswith(f"files/{name}/"):
            PARITY[key].tofile(tmp_path / Path(key).name)
    spec = checkpoints.find(str(tmp_path))

    for sizes in [((64, 96), (64, 96)), ((70, 51), (45, 37))]:
        files = files_of(spec, depth, *sizes)
        kind = kinds.of(files.record)
        cached = compiling.compiled(files, [files.trunk], spec, "pretrained", Cache.default())
        monkeypatch.setattr(compiling, "build_network", None)
        pixels = np.asarray(picture(0, size=sizes[0][::-1]))[None]
        found = Trunk.compiled(cached, kind.outputs)(pixels)
        expected = Trunk.in_keras(kind.network(files, spec, cpu), kind.outputs, 1)(pixels)
        assert found.keys() == expected.keys()
        for output, values in expected.items():
            np.testing.assert_allclose(found[output], values, rtol=2e-3, atol=1e-4)
