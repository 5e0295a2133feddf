"""The report in a real browser, and users' text wherever it is shown."""

import base64
import html
import os
import shutil

import numpy as np
import opebounds as ob
import polars as pl
import pytest

LABELS = ["<script>alert(1)</script>", "$x$ $\\frac$", "[red]=1+1\x1b[31m"]


@pytest.fixture(scope="module")
def hostile(shop):
    context = pl.DataFrame(
        {"<b>age</b>": shop.x[:, 0], "kind": np.array(LABELS)[(3 * shop.x[:, 1]).astype(int)]}
    )
    log = ob.Log(
        context, np.array(LABELS)[2 - shop.action], shop.reward, shop.logging, actions=LABELS[::-1]
    )
    return ob.Evaluator(log)


def test_results_keep_labels_as_text(hostile, shop):
    for result in (
        hostile.diagnose(shop.target, "kind"),
        hostile.compare_all(dict.fromkeys(LABELS, shop.target), None, 0.5),
    ):
        assert LABELS[0] in str(result)
        assert "\x1b" not in str(result)
        assert "<script>" not in result._repr_html_()
        assert html.escape(LABELS[0]) in result._repr_html_()
    assert hostile.diagnose(shop.target, "kind").plot()._repr_png_().startswith(b"\x89PNG")


def test_the_report_works_offline_in_a_browser(hostile, shop, tmp_path):
    from playwright.sync_api import sync_playwright

    browser_path = shutil.which("chromium") or shutil.which("google-chrome")
    if browser_path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    ob.report(hostile, shop.target, lipschitz=0.5, by="kind").save(tmp_path / "report.html")
    address, problems, requests = (tmp_path / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.inner_text("h1").startswith("Better")
        text = page.inner_text("body")
        assert all(
            part in text
            for part in (LABELS[0], LABELS[1], "[red]=1+1", "<b>age</b>", hostile.log.fingerprint)
        )
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        )
        overlap = base64.b64decode(
            page.get_attribute("section img", "src").partition(",")[2]
        ).decode()
        assert LABELS[1] in overlap
        assert "&lt;script&gt;" in overlap
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not problems
    assert [url for url in requests if not url.startswith("data:")] == [address]
