"""Headless Chromium, signed in to a sidecar's console."""

import contextlib
import shutil

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from harness import wait_until

FIND = """
const [selector, text] = arguments;
const within = document.querySelector('dialog[open]') ?? document;
return [...within.querySelectorAll(selector)]
  .find((each) => !each.disabled && each.textContent.includes(text));
"""


class Browser(contextlib.AbstractContextManager):
    def __init__(self, sidecar):
        options = webdriver.ChromeOptions()
        for flag in (
            "headless",
            "no-sandbox",
            "disable-gpu",
            "disable-background-networking",
            "disable-component-update",
            "no-proxy-server",
            "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ):
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(
            service=Service(shutil.which("chromedriver")), options=options
        )
        self.link = sidecar.varve("console").stdout.strip()
        self.home = self.link.partition("/sign-in")[0]
        self.resize(1360, 900)
        self.driver.get(self.link)

    def __exit__(self, *_):
        self.driver.quit()

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def open(self, view):
        self.driver.get("about:blank")
        self.driver.get(f"{self.home}/#/{view}")

    def find(self, selector, text=""):
        """In the dialog, if one is open."""
        try:
            return wait_until(
                lambda: self.driver.execute_script(FIND, selector, text), f"{selector} has {text}"
            )
        except AssertionError:
            print(self.driver.find_element(By.TAG_NAME, "body").text, self.errors())
            raise

    def click(self, text, selector="button, a"):
        def has_clicked():
            # The view may be drawn again in between.
            with contextlib.suppress(StaleElementReferenceException):
                self.find(selector, text).click()
                return True

        wait_until(has_clicked, f"{text} is clicked")

    def type(self, name, text):
        self.find(f"[name={name}]").send_keys(text)

    def errors(self):
        return [each["message"] for each in self.driver.get_log("browser")]
