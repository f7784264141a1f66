"""Both pages from end to end, in headless Chromium."""

import os
import re
import shutil
from pathlib import Path

import pytest
from app_fixtures import MARKUP, PLANTED
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from helpers import picture, read_table, save
from playwright.sync_api import expect, sync_playwright

from stackfold import StackClassifier
from stackfold.app import serve
from stackfold.inference.predictor import Predictor
from stackfold.store.run import Run

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not path:
        stop = pytest.fail if os.environ.get("STACKFOLD_REQUIRE_BROWSER") else pytest.skip
        stop("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser):
    """It must raise no error, break no rule of the content policy, and ask no other host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    local = ("http://127.0.0.1:", "data:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def press(page, key, then_at):
    page.keyboard.press(key)
    expect(page.locator(".place")).to_contain_text(f"{then_at} of")


def shown_id(page):
    return page.locator(".id").inner_text().split(" · ")[0]


def test_from_suspects_through_new_images_to_the_comparison(page, trained, reviewing):
    run = trained().run
    new = [save(picture([7, n], 0), Path(f"new/{n}.png")) for n in range(2)]
    page.goto(f"{reviewing(run, new).base_url}/#suspects")
    first = shown_id(page)
    expect(page.locator(".id")).to_contain_text(MARKUP)
    expect(page.locator(".similar img")).to_have_count(6)
    expect(page.locator(".canvas img").first).to_have_js_property("naturalWidth", 32)
    width = page.locator(".canvas").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator(".canvas").bounding_box()["width"] == pytest.approx(2 * width)
    page.locator(".lit").wait_for()
    page.keyboard.press("e")
    expect(page.locator(".canvas .layer")).to_be_visible()

    press(page, "x", then_at=2)
    assert run.corrections.read() == {first: ""}
    press(page, "u", then_at=1)
    assert run.corrections.read() == {}
    press(page, "s", then_at=2)
    second, kept = shown_id(page), page.locator(".label").inner_text()
    press(page, "k", then_at=3)
    third = shown_id(page)
    page.keyboard.type(f"c{PLANTED[third][:3]}\n")
    expect(page.locator("#retrain")).to_have_text("Retrain with 2 changes")
    assert run.corrections.read() == {first: PLANTED[first], second: kept, third: PLANTED[third]}

    page.get_by_role("link", name="Unlabelled").click()
    expect(page.locator(".label")).to_have_text("no label yet")
    added = shown_id(page)
    press(page, "1", then_at=2)
    page.get_by_role("button", name="Retrain with 3 changes").click()
    expect(page.locator(".finding")).to_contain_text("version 1")
    expect(page.locator("#score")).to_contain_text("version 2")
    samples = {row["id"]: row for row in read_table(run.path / "samples.csv")}
    assert (samples[first]["label"], samples[added]["split"]) == (PLANTED[first], "train")


def test_browsing_on_a_phone_keeps_test_images_blind(page, trained, reviewing):
    made = trained()
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{reviewing(made.run).base_url}/#confusion")
    page.locator(".matrix").get_by_title("Labelled blue, predicted green").click()
    page.get_by_title("004.png").click()
    expect(page.get_by_role("button", name="Take green")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("link", name="Browse").click()
    expect(page.locator(".grid .tile")).to_have_count(60)
    page.locator(".end").scroll_into_view_if_needed()
    expect(page.locator(".grid .tile")).to_have_count(90)
    page.get_by_label("Images").select_option("test")
    expect(page.locator(".grid .tile")).to_have_count(18)
    page.get_by_title("072.png").click()
    expect(page.locator("aside")).to_contain_text("opinion is hidden")
    assert not re.search("Take|%|similar", page.locator("main").inner_text())
    page.keyboard.type(f"c{MARKUP}")
    page.keyboard.press("ArrowDown")
    press(page, "Enter", then_at=2)
    page.keyboard.press("Escape")
    expect(page.get_by_title("072.png")).to_contain_text(MARKUP)

    page.get_by_role("link", name="Try").click()
    page.locator("input[type=file]").set_input_files(made.images / "001.png")
    expect(page.locator(".label")).to_have_text("green")
    page.evaluate(
        """() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["words"], "notes.txt"));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }"""
    )
    expect(page.locator(".notice")).to_contain_text("not an image")


def test_several_labels_are_ticked(page, trained, reviewing):
    run = trained("multilabel").run
    run.corrections.write({"000.png": "blue|?green"})
    page.goto(f"{reviewing(run).base_url}/#browse")
    page.get_by_title("000.png").click()
    expect(page.locator(".label")).to_contain_text("blue")
    page.keyboard.type("cre\nbl\n")
    press(page, "Enter", then_at=2)
    assert run.corrections.read() == {"000.png": "red|?green"}


def test_the_map_of_an_image_without_labels_names_what_it_shows(page, trained, reviewing):
    client = reviewing(trained("multilabel").run, [save(picture(1000), Path("plain.png"))])
    page.goto(str(client.base_url))
    expect(page.locator(".explanation")).to_contain_text("(not predicted)")


def test_a_new_images_earlier_label_can_be_taken_back(page, trained, reviewing):
    run, new = trained().run, save(picture(1000, 0), Path("new.png").absolute())
    run.corrections.write({str(new): "red"})
    page.goto(f"{reviewing(run, [new]).base_url}/#browse?among=chosen")
    page.locator(".tile").click()
    page.get_by_role("button", name="Make it unlabelled").click()
    expect(page.locator(".label")).to_have_text("no label yet")
    assert run.corrections.read() == {}


def test_a_run_from_python_says_at_once_that_it_cannot_be_retrained(page, photos, reviewing):
    paths = sorted(photos.glob("*/*.png"))
    model = StackClassifier(
        backbones=["tiny"],
        weights="none",
        image_size=16,
        depth="head",
        device="cpu",
        learner="mean",
    )
    model.fit(paths, [path.parent.name for path in paths]).save("run")
    page.goto(str(reviewing(Run(Path("run"))).base_url))
    expect(page.locator("main")).to_contain_text("cannot be retrained here")
    expect(page.locator("#retrain")).to_be_hidden()


def test_another_site_can_neither_see_an_image_nor_change_a_label(
    browser, start, trained, reviewing
):
    run, other = trained().run, FastAPI()
    other.get("/")(lambda: HTMLResponse("<p>Another local site"))
    client = reviewing(run)
    key = client.get("/api/keys").json()[0]
    client.put(f"/api/images/{key}/label", json={"label": "blue"})
    script = """async ([url, key]) => {
        const works = (promise) => promise.then(() => true, () => false);
        const image = Object.assign(new Image(), { src: `${url}/pictures/full/${key}` });
        await works(fetch(`${url}/api/undo`, { method: "POST", mode: "no-cors" }));
        return [await works(image.decode()), await works(fetch(`${url}/api/keys`))];
    }"""
    with browser.new_page() as page:
        for site, is_allowed in [(start(other), False), (client, True)]:
            page.goto(str(site.base_url))
            assert page.evaluate(script, [str(client.base_url), key]) == [is_allowed] * 2
            assert run.corrections.read() == ({} if is_allowed else {"000.png": "blue"})


def test_the_openapi_page_can_try_an_image(page, start, trained):
    made = trained()
    page.goto(f"{start(serve.create_app(Predictor(made.run.model), 10**6)).base_url}/docs")
    page.get_by_label("Try it").set_input_files(made.images / "001.png")
    expect(page.locator("main")).to_contain_text('"label": "green"')
    expect(page.locator("main")).to_contain_text("413: The body is over 1 MB")
