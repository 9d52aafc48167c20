"""Retakes the pictures in images/ from the demo's pages. It needs playwright and `chromium`."""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import viatrace

IMAGES = Path(__file__).with_name("images")
FLAGS = "--disable-background-networking", "--disable-component-update", "--disable-sync"
FIGURES = {"road": "Where the fleet drives", "rail": "Every train"}
MARGIN_PX, COLOURS = 20, 96


def picture(page, shown):
    """The page's title, its findings and one figure, in few enough colours to be small."""
    page.wait_for_selector("body[data-ready]")
    others = page.locator("figure", has_not=page.locator("h3", has_text=shown))
    others.evaluate_all("(figures) => figures.forEach((figure) => figure.hidden = true)")
    title = page.locator("h1").bounding_box()
    figure = page.locator("figure:visible").bounding_box()
    clip = {"x": title["x"] - MARGIN_PX, "y": title["y"] - MARGIN_PX}
    clip |= {"width": figure["width"] + 2 * MARGIN_PX}
    clip |= {"height": figure["y"] + figure["height"] - clip["y"]}
    shot = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
    return shot.convert("RGB").quantize(COLOURS, dither=Image.Dither.NONE)


if __name__ == "__main__":
    demo = viatrace.demo()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for part, shown in FIGURES.items():
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            page.set_content(viatrace.report.html(demo.parts[part]))
            picture(page, shown).save(IMAGES / f"{part}.png", optimize=True)
