"""`--class-names on` brings a member that can use the names into any preset."""

from ..backbones import TEXT_TOWER
from ..errors import StackfoldError
from ..members.kinds.names import Names
from ..settings.config import Config, pick
from ..settings.members import AUTO, Member


def with_names_member(config: Config) -> Config:
    if config.names.class_names != "on" or any(map(Names().claims, config.members)):
        return config
    is_taken = any(member.name == TEXT_TOWER.name for member in config.members)
    own = {"backbone": TEXT_TOWER.name, "depth": "head", "head": AUTO, "head_search": {}}
    member = pick(
        Member, {**config.flat(), **own, "name": "names" if is_taken else TEXT_TOWER.name}
    )
    if not Names().claims(member):
        raise StackfoldError("--class-names on needs pretrained weights, and --weights is none.")
    return config.with_members([*config.members, member])
