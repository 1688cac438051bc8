"""Every view and action of the console, in a real browser."""

import shutil

import pytest

if not shutil.which("chromedriver"):
    pytest.skip("run tools/install-packages browser", allow_module_level=True)

from selenium.webdriver import ActionChains, Keys

from browser import Browser
from harness import wait_until
from past import commit
from routing import at_url
from web import Web

TABLE = "<img src=x onerror=alert(1)>"
VALUE = "<script>alert(2)</script>"
COUNT = f'SELECT count(*) FROM "{TABLE}"'
FITS_AND_SCHEME = """
const page = document.documentElement;
return [page.scrollWidth <= 375, getComputedStyle(page).colorScheme];
"""


def make_a_tenant(browser):
    browser.find("h3", "No tenants yet")
    browser.click("New tenant")
    browser.type("name", "t")
    browser.find("code", "varve init t")
    browser.click("Create tenant")
    browser.find("td a", "t")
    browser.find(".findings", "the store's disk has the only copy")


def repair_a_mistake(web, browser, main):
    xid = commit(main, f'DELETE FROM "{TABLE}" WHERE id > 3')
    browser.click("History", "nav a")
    browser.find(".legend", "7 deleted")
    browser.find("#table option", TABLE).click()
    browser.find("code", "--table")
    browser.find("#chart").send_keys(Keys.HOME, Keys.SHIFT, Keys.END, Keys.NULL, Keys.ENTER)
    browser.find("code", "--until")
    ActionChains(browser.driver).click(browser.find("#chart rect.deleted")).perform()
    browser.click("7 deleted", ".commit")
    browser.find("td", VALUE)
    assert "commit=" in browser.driver.current_url
    browser.driver.refresh()

    browser.find("td", VALUE)
    browser.click("Undo…")
    browser.find("li", "puts back 7 deleted")
    browser.find("code", f"varve undo t/main --xid {xid} --apply")
    assert main.value(COUNT) == 3
    browser.click("Undo on main")
    browser.find("#toast", "Undid")
    assert main.value(COUNT) == 10

    browser.find(".commit", "7 inserted")
    browser.click("7 deleted", ".commit")
    browser.click("Branch from just before")
    browser.click("Create branch")
    browser.find("h2", f"t/before-{xid}")
    assert web.psql(f"t/before-{xid}", COUNT) == "10"


def manage_a_branch(web, browser):
    browser.click("main", ".branch")
    browser.click("New branch")
    browser.type("name", "pr-7" + Keys.ENTER)
    browser.find("h2", "t/pr-7")
    browser.click("Connect")
    client = at_url(web, browser.find(".url code").text)
    browser.click("Close")
    client.sql(f'UPDATE "{TABLE}" SET note = NULL WHERE id = 1', f'CREATE INDEX ON "{TABLE}" (id)')

    browser.click("Diff with parent")
    browser.find("del", VALUE)
    browser.find("li", "index")
    browser.driver.back()
    browser.click("Reset")
    browser.find("h2", "Reset t/pr-7?")
    browser.click("Reset pr-7")
    browser.find("#toast", "Reset t/pr-7")
    assert client.value(f'SELECT note FROM "{TABLE}" WHERE id = 1') == VALUE

    for verb in "Protect", "Unprotect":
        browser.open("branches?branch=pr-7")
        browser.click(verb)
        browser.click(f"{verb} pr-7")
        browser.find("#toast", f"{verb}ed")
        assert web.call("GET", "/tenants/t/branches/pr-7")["protected"] == (verb == "Protect")
    browser.click("Delete")
    browser.driver.switch_to.active_element.send_keys(Keys.ENTER)  # That is Cancel.
    browser.click("Delete", "aside button")
    browser.click("Delete pr-7")
    browser.find("#toast", "Deleted")
    web.call("GET", "/tenants/t/branches/pr-7", status=404)


def fit_a_narrow_dark_screen(browser):
    browser.resize(375, 700)
    browser.click("Theme")
    for view, mark in [
        ("overview", "td"),
        ("branches", ".branch"),
        ("history", ".commit"),
        ("diff", ".empty"),
        ("performance", ".series"),
    ]:
        browser.open(view)
        browser.find(mark)
        assert browser.driver.execute_script(FITS_AND_SCHEME) == [True, "dark"], view


def test_every_view_and_action():
    with Web() as web, Browser(web) as browser:
        make_a_tenant(browser)
        main = web.client("t")
        main.sql(
            f'CREATE TABLE "{TABLE}" (id int PRIMARY KEY, note text)',
            f"INSERT INTO \"{TABLE}\" SELECT generate_series(1, 10), '{VALUE}'",
        )
        repair_a_mistake(web, browser, main)
        manage_a_branch(web, browser)
        browser.click("Diff", "nav a")
        browser.type("from", "main")
        browser.type("to", "main" + Keys.ENTER)
        browser.find("h3", "They are the same")
        fit_a_narrow_dark_screen(browser)

        browser.click("Sign out")
        browser.find("h2", "Sign in")
        browser.driver.get(browser.link)
        browser.find(".failure", "has been used")
        browser.type("token", web.token("t") + Keys.ENTER)
        browser.find("h1", "Overview")
        assert not browser.errors()

        browser.open("branches")
        browser.click("New branch")
        browser.type("name", "main" + Keys.ENTER)
        browser.find(".failure", "already exists")
        wait_until(lambda: "409" in str(browser.errors()), "the browser has logged the refusal")
