"""Both pages from end to end, in headless Chromium."""

import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest
from app_fixtures import MARKUP, PLANTED, colour_of, new_images, read_pool, wait_for
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from helpers import HEAD, picture, read_table, save
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from stackfold import StackClassifier
from stackfold.app import serve
from stackfold.data.identity import id_key
from stackfold.inference.predictor import Predictor
from stackfold.store.run import Run

expect.set_options(timeout=300_000)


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
    page.set_default_timeout(300_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    local = ("http://127.0.0.1:", "data:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def look(page):
    """As a person does: until the pictures are there, and for a moment longer."""
    age = "import('/static/state.js').then(({ state }) => performance.now() - state.shownAt)"
    wait_for(lambda: page.evaluate(age) >= 0)
    page.wait_for_timeout(max(0, 420 - page.evaluate(age)))


def press(page, key, then_at):
    look(page)
    page.keyboard.press(key)
    expect(page.locator(".place")).to_contain_text(f"{then_at} of")


def click(page, name):
    look(page)
    page.get_by_role("button", name=name).click()


def saved(page, run):
    """corrections.csv, once the server has answered all that the page has sent."""
    page.evaluate("import('/static/api.js').then((api) => api.written())")
    return dict(run.corrections.lines())


def shown_id(page):
    return page.locator(".id").inner_text().split(" · ")[0]


def twice(page, send):
    """Stamps the two 180 ms apart, however busy the machine is. The page moves on in between."""
    look(page)
    devtools, now, before = page.context.new_cdp_session(page), time.time(), page.url
    send(devtools, now)
    look(page)
    send(devtools, now + 0.18)
    expect(page.locator("#toast")).to_contain_text("too soon")
    assert page.url == before


def clicking(button):
    box = button.bounding_box()
    place = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": 1}

    def send(devtools, moment):
        for kind in ("mousePressed", "mouseReleased"):
            devtools.send("Input.dispatchMouseEvent", {"type": kind, "timestamp": moment, **place})

    return send


def typing(key):
    def send(devtools, moment):
        devtools.send(
            "Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "timestamp": moment}
        )

    return send


@pytest.fixture
def gated(reviewing, stackfold):
    """A server whose Retrain only waits. `finish` trains in this process, and ends the wait."""

    def begin(run, folder=None):
        gate = Path("gate").absolute()
        script = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)"

        def finish(*options):
            stackfold("run", "--run", run.path, *options)
            gate.touch()

        return reviewing(run, folder, [sys.executable, "-c", script]).base_url, finish

    return begin


def test_from_suspects_through_new_images_to_the_comparison(page, trained, gated):
    made = trained()
    run, (new, *_) = made.run, new_images(1)
    accented = new.rename(new.with_name("cafe\u0301.png"))
    url, finish = gated(run, "new")
    page.goto(f"{url}/#suspects")
    first = shown_id(page)
    expect(page.locator(".id")).to_contain_text(MARKUP)
    expect(page.locator(".similar img")).to_have_count(6)
    look(page)
    width = page.locator(".canvas").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator(".canvas").bounding_box()["width"] == pytest.approx(2 * width)
    page.locator(".lit").wait_for()
    page.keyboard.press("e")
    expect(page.locator(".canvas img.layer")).to_be_visible()

    press(page, "x", then_at=2)
    assert saved(page, run) == {first: ""}
    press(page, "u", then_at=1)
    assert saved(page, run) == {}
    press(page, "s", then_at=2)
    second, kept = shown_id(page), page.locator(".label").inner_text()
    press(page, "k", then_at=3)
    third = shown_id(page)
    look(page)
    page.keyboard.type(f"c{PLANTED[third][:2]}\n\n")
    expect(page.locator("#retrain")).to_have_text("Retrain with 2 changes")
    assert saved(page, run) == {first: PLANTED[first], second: kept, third: PLANTED[third]}

    # Both files are offered: one with a decomposed accent, and one that comes later.
    save(Image.open(made.images / "089.png"), Path("new/tested.bmp"))
    page.goto(f"{url}/#label")
    page.reload()
    expect(page.locator("nav a").first).to_have_text("Label 2")
    click(page, "Confirm")
    expect(page.locator("nav a").first).to_have_text("Label 1")
    page.get_by_role("button", name="One at a time").click()
    expect(page.locator(".label")).to_have_text("no label yet")
    look(page)
    page.keyboard.press("1")
    page.get_by_role("button", name="Retrain with 4 changes").first.click()
    expect(page.locator(".finding")).to_contain_text("Training, ")
    finish()
    expect(page.locator("#score")).to_contain_text("version 2")
    page.get_by_role("button", name="Close").click()
    page.get_by_role("button", name="Result").click()
    expect(page.locator(".finding")).to_contain_text("version 1")
    expect(page.locator(".summary")).to_contain_text("tested.bmp: ")
    samples = {id_key(row["id"]): row for row in read_table(run.path / "samples.csv")}
    assert samples[first]["label"] == PLANTED[first]
    assert samples[id_key(str(accented))]["split"] == "train"


def test_a_double_click_or_press_decides_only_what_was_seen(page, trained, reviewing):
    run = trained().run
    new_images(6)
    client = reviewing(run, "new")
    page.goto(f"{client.base_url}/#suspects")
    decided = [shown_id(page)]
    twice(page, clicking(page.get_by_role("button", name="Keep")))
    decided.append(shown_id(page))
    twice(page, typing("s"))
    assert list(saved(page, run)) == decided

    read_pool(client)
    page.goto(f"{client.base_url}/#label")
    expect(page.locator(".pick")).to_have_count(2)
    twice(page, clicking(page.get_by_role("button", name="Confirm")))
    assert len(saved(page, run)) == 4


def test_the_end_of_training_moves_nothing_on_the_page(page, browser, trained, gated):
    made = trained()
    made.run.corrections.write({f"{n:03}.png": "amber" for n in (0, 3, 6, 9, 12, 15)})
    url, finish = gated(made.run)
    with browser.new_page() as cell, browser.new_page() as tried:
        cell.goto(f"{url}/#confusion")
        cell.locator(".matrix").get_by_title("Labelled blue, predicted green").click()
        tried.goto(f"{url}/#try")
        tried.locator("input[type=file]").set_input_files(made.images / "001.png")
        expect(tried.locator(".label")).to_have_text("green")
        page.goto(f"{url}/#suspects")
        page.get_by_role("button", name="Retrain").click()
        page.get_by_role("button", name="Go on reviewing").click()
        image = shown_id(page)
        look(page)
        page.keyboard.type("cgr")
        finish()
        for each in (page, cell, tried):
            expect(each.locator("#score")).to_contain_text("version 2")
        page.keyboard.type("een\n")
        assert saved(page, made.run)[image] == "green"
        expect(tried.locator(".label")).to_have_text("green")
        cell.reload()
        expect(cell.locator(".filters h2")).to_have_text("Labelled blue, predicted green")
        expect(cell.get_by_title("004.png")).to_be_visible()


def test_keys_work_while_the_server_is_busy(page, trained, reviewing):
    run = trained().run
    page.goto(f"{reviewing(run).base_url}/#browse")
    page.get_by_title("000.png").click()
    look(page)
    page.evaluate(
        """async () => {
            const { state } = await import("/static/state.js");
            const images = await Promise.all(state.view.list.early.values());
            return Promise.all(images.map((image) => image.picture.decode()));
        }"""
    )
    hold = "const send = fetch, free = new Promise((go) => (window.release = go));"
    page.evaluate(
        f"() => {{ {hold} window.fetch = (...asked) => free.then(() => send(...asked)) }}"
    )
    for place, key in enumerate(["k", "x", "ArrowRight", "k"], 2):
        press(page, key, then_at=place)
    assert not run.corrections.lines()
    page.evaluate("release()")
    assert saved(page, run) == {"000.png": "red", "001.png": "", "003.png": "red"}


def test_a_stale_tab_neither_overwrites_nor_undoes_anothers_choice(
    page, browser, trained, reviewing
):
    run = trained().run
    url = f"{reviewing(run).base_url}/#suspects"
    page.goto(url)
    image = shown_id(page)
    with browser.new_page() as other:
        other.goto(url)
        press(other, "s", then_at=2)
        saved(other, run)
    page.keyboard.press("u")
    expect(page.locator("#toast")).to_contain_text("nothing to undo")
    press(page, "k", then_at=2)
    expect(page.get_by_role("alert")).to_contain_text(f"now is {PLANTED[image]}")
    press(page, "k", then_at=2)
    press(page, "b", then_at=1)
    expect(page.locator(".label")).to_have_text(PLANTED[image])
    assert saved(page, run) == {image: PLANTED[image]}


def test_a_typed_name_is_never_taken_for_another(page, trained, reviewing):
    run = trained().run
    run.corrections.write({"010.png": "T-Shirt", "011.png": "Shorts"})
    page.goto(f"{reviewing(run).base_url}/#browse")
    page.get_by_title("000.png").click()
    look(page)
    page.keyboard.type("cShort\n")
    expect(page.locator(".options .active")).to_have_text("Shorts")
    page.keyboard.press("Escape")
    page.keyboard.type("cShirt\n\n")
    assert saved(page, run) == {"010.png": "T-Shirt", "011.png": "Shorts", "000.png": "Shirt"}


def test_several_labels_are_saved_as_they_were_typed(page, trained, reviewing):
    run = trained("multilabel").run
    lines = {"000.png": "blue|?green", "001.png": "(none)", "002.png": "blue|green|red"}
    run.corrections.write(lines)
    page.goto(f"{reviewing(run).base_url}/#browse")
    page.get_by_title("000.png").click()
    look(page)
    page.keyboard.type("cred\nbl\n\n")
    press(page, "Enter", then_at=2)
    page.keyboard.type("cgreen")
    click(page, "Save")
    lines |= {"000.png": "red|?green", "001.png": "green"}
    assert saved(page, run) == lines

    expect(page.get_by_role("button", name="Take")).to_have_text(re.compile(r"Take \u2212 \w+"))
    page.keyboard.type("cspot, brown\n\n")
    click(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("'spot, brown' would not be read as one")
    assert saved(page, run) == lines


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
    look(page)
    page.keyboard.type(f"c{MARKUP}\n\n")
    expect(page.get_by_role("alert")).to_contain_text(f"cannot start the class '{MARKUP}'")
    press(page, "b", then_at=1)
    press(page, "1", then_at=2)
    page.keyboard.press("Escape")
    expect(page.get_by_title("072.png")).to_contain_text("blue")
    assert saved(page, made.run) == {"072.png": "blue"}


def test_try_names_what_is_wrong_with_a_drop(page, trained, reviewing):
    page.goto(f"{reviewing(trained().run).base_url}/#try")
    expect(page.locator(".drop")).to_be_visible()
    (notes := Path("notes.txt")).write_text("words")
    devtools = page.context.new_cdp_session(page)
    for path, said in [(notes, "not an image"), (new_images(1)[0].parent, "new is a folder")]:
        data = {"items": [], "files": [str(path.absolute())], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            devtools.send(
                "Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 200, "data": data}
            )
        expect(page.locator(".notice")).to_contain_text(said)


def test_a_click_marks_the_place_but_a_drag_does_not(page, trained, reviewing):
    run = trained().run
    page.goto(f"{reviewing(run).base_url}/#browse")
    page.get_by_title("000.png").click()
    look(page)
    canvas = page.locator(".canvas")
    side = canvas.bounding_box()["width"]
    canvas.drag_to(canvas, source_position={"x": 50, "y": 50}, target_position={"x": 90, "y": 50})
    canvas.click(position={"x": side / 4, "y": side / 2})
    expect(page.locator(".spot")).to_have_count(1)
    assert run.marks.read() == [("000.png", "red", 8, 16, 8, 16)]
    expect(page.locator("#retrain")).to_have_text("Retrain with 1 change")
    page.locator(".spot").click()
    expect(page.locator(".spot")).to_have_count(0)
    page.keyboard.press("u")
    expect(page.locator(".spot")).to_have_count(1)


def test_changed_data_is_shown_and_can_be_trained_on(page, stackfold, photos, reviewing):
    stackfold("run", "--data", photos, "--run", "run", *HEAD, "--learner", "mean")
    (photos / "red/00.png").unlink()
    page.goto(f"{reviewing(Run(Path('run'))).base_url}/#browse")
    page.get_by_role("button", name="Retrain").click()
    expect(page.locator(".summary")).to_contain_text("red/00.png")
    page.get_by_role("button", name="Train on the data as it is now").click()
    expect(page.get_by_role("button", name="Result")).to_be_attached()
    assert len(read_table("run/samples.csv")) == 29


def test_a_server_that_stops_is_not_shown_as_training(page, trained, gated):
    page.goto(f"{gated(trained().run)[0]}/#browse")
    page.get_by_role("button", name="Retrain").click()
    expect(page.locator(".finding")).to_contain_text("Training, ")
    page.route("**/api/**", lambda route: route.abort())
    expect(page.locator(".finding")).to_contain_text("does not answer")
    expect(page.locator("#retrain")).not_to_contain_text("Training")


def test_an_image_without_labels_is_explained_and_can_be_made_unlabelled(page, trained, reviewing):
    run, new = trained("multilabel").run, save(picture(1000), Path("new/plain.png").absolute())
    run.corrections.write({str(new): "red"})
    read_pool(client := reviewing(run, "new"))
    page.goto(f"{client.base_url}/#browse?among=chosen")
    page.locator(".tile").click()
    expect(page.locator(".explanation")).to_contain_text("(not predicted)")
    click(page, "Make it unlabelled")
    expect(page.locator(".label")).to_have_text("no label yet")
    assert saved(page, run) == {}


def test_from_class_names_to_a_scored_model(page, started, gated):
    labelling = started(30, ["red", "green", "odd"])
    url, finish = gated(labelling.run)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(str(url))
    page.get_by_role("button", name="Rename or merge odd").click()
    page.get_by_label("Name", exact=True).fill("blue")
    look(page)
    page.keyboard.press("Enter")
    expect(page.locator(".batch h2")).to_contain_text("blue")
    while not page.get_by_text("No unlabelled images are left").is_visible():
        guess, boxes = page.locator(".batch b").inner_text(), page.locator(".pick input").all()
        for box in boxes:
            if colour_of(box.get_attribute("aria-label")) != guess:
                box.uncheck()
        expect(boxes[-1]).to_be_in_viewport(ratio=1)
        look(page)
        page.keyboard.press("Enter")
        look(page)
    page.locator("#retrain button").click()
    expect(page.locator("#toast")).to_contain_text("Label some of the test set first")

    page.get_by_role("link", name="Label the test set").click()
    for left in range(6, 0, -1):
        expect(page.locator(".note")).to_contain_text(f"needs {left} more")
        expect(page.locator(".opinion")).to_have_count(0)
        expect(page.get_by_role("button", name="Skip")).to_be_disabled()
        click(page, colour_of(shown_id(page)))
    page.get_by_role("link", name="Label").click()
    expect(page.locator("aside")).to_contain_text("on 6 test images")
    expect(page.locator(".chart")).to_be_attached()
    page.locator("#retrain").get_by_role("button", name="Train with 30 labels").click()
    expect(page.locator(".finding")).to_contain_text("Training, ")
    finish()
    expect(page.locator(".finding")).to_contain_text("The model is trained")
    expect(page.locator("#retrain")).to_have_text("ResultRetrain")
    rows, samples = map(read_table, [labelling.table.path, "run/samples.csv"])
    assert [row["label"] for row in rows] == [colour_of(row["image"]) for row in rows]
    assert {(s["id"], s["split"]) for s in samples} == {(r["image"], r["split"]) for r in rows}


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
    script = """async ([url, key]) => {
        const works = (promise) => promise.then(() => true, () => false);
        const image = Object.assign(new Image(), { src: `${url}/pictures/full/${key}` });
        const body = JSON.stringify({ seen: { [key]: ["red", null] }, label: "blue" });
        const headers = { "Content-Type": "application/json" };
        await works(fetch(`${url}/api/choices`, { method: "POST", headers, body }));
        return [await works(image.decode()), await works(fetch(`${url}/api/keys`))];
    }"""
    with browser.new_page() as page:
        for site, is_allowed in [(start(other), False), (client, True)]:
            page.goto(str(site.base_url))
            assert page.evaluate(script, [str(client.base_url), key]) == [is_allowed] * 2
            assert dict(run.corrections.lines()) == ({"000.png": "blue"} if is_allowed else {})


def test_the_openapi_page_can_try_an_image(page, start, trained):
    made = trained()
    page.goto(f"{start(serve.create_app(Predictor(made.run.model), 10**6)).base_url}/docs")
    page.get_by_label("Try it").set_input_files(made.images / "001.png")
    expect(page.locator("main")).to_contain_text('"label": "green"')
    expect(page.locator("main")).to_contain_text("413: The body is over 1 MB")
    page.route("**/predict", lambda route: route.abort())
    page.get_by_label("Try it").set_input_files(made.images / "002.png")
    expect(page.locator("main")).to_contain_text("does not answer")
    expect(page.locator("main")).not_to_contain_text('"label": "green"')
