"""The chat page in Chromium, against the real server. Replies that no model can be made to give are intercepted."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, BrowserContext, Locator, Page, Route, expect, sync_playwright

from serving import serve

COMPLETIONS = "**/v1/chat/completions"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "These tests need Debian's chromium package."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def context(browser: Browser) -> Iterator[BrowserContext]:
    """A fresh profile. An exception in a page, or a breach of its policy, fails the test."""
    problems = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("console", lambda line: re.search("Security Policy|Trusted", line.text) and problems.append(line))
        yield context
    assert problems == []


@pytest.fixture
def page(context: BrowserContext, server: str) -> Page:
    return visit(context, server)


def visit(context: BrowserContext, url: str) -> Page:
    page = context.new_page()
    page.goto(url)
    expect(page.get_by_label("Model", exact=True)).to_have_value("smol")
    return page


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def box(page: Page) -> Locator:
    return page.get_by_label("Message", exact=True)


def texts(page: Page) -> Locator:
    return page.locator("article > div")


def finished(page: Page) -> Locator:
    """The last reply, once it has ended."""
    expect(button(page, "Send")).to_be_visible()
    return page.locator(".assistant").last


def send(page: Page, text: str) -> None:
    box(page).fill(text)
    box(page).press("Enter")


def say(page: Page, text: str) -> Locator:
    send(page, text)
    return finished(page)


def configure(page: Page, settings: dict[str, str]) -> None:
    button(page, "Settings").click()
    for label, value in settings.items():
        page.get_by_role("dialog").get_by_label(label).fill(value)
    button(page, "Save").click()


def events(*chunks: object) -> str:
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def delta(**fields: str) -> dict:
    return {"choices": [{"index": 0, "delta": fields}]}


def script(page: Page, *replies: str | dict) -> list[dict]:
    """Answers requests in turn, each with a text or with the arguments of `fulfill`. Returns the requests so far."""
    requests = []

    def answer(route: Route) -> None:
        reply = replies[len(requests)]
        requests.append(route.request.post_data_json)
        if isinstance(reply, str):
            reply = {"body": events(delta(content=reply)) + "data: [DONE]\n\n"}
        route.fulfill(**reply)

    page.route(COMPLETIONS, answer)
    return requests


def test_a_conversation_shows_what_the_api_answers_and_survives_a_reload(context: BrowserContext, server: str) -> None:
    fetched = []
    context.on("request", lambda request: fetched.append(request.url))
    page = visit(context, server)
    configure(page, {"System prompt": "Be brief.", "Temperature": "0", "Token limit": "6"})
    question = "What is the capital of France?"
    reply = say(page, question)

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    fields = {"messages": messages, "temperature": 0, "max_tokens": 6}
    direct = page.request.post(f"{server}/v1/chat/completions", data=fields).json()
    expected = [question, direct["choices"][0]["message"]["content"]]
    expect(texts(page)).to_have_text(expected)
    expect(reply).to_contain_text(re.compile(r"Cut off at the token limit · [\d.]+ tokens/s · 6 tokens · smol"))
    expect(page.get_by_role("status")).to_contain_text(expected[1])

    box(page).fill("not sent yet")
    page.reload()
    expect(texts(page)).to_have_text(expected)
    expect(box(page)).to_have_value("not sent yet")
    assert [url for url in fetched if not url.startswith(server)] == []
    assert "default-src 'none'" in page.request.get(server).headers["content-security-policy"]


def test_stopping_or_reloading_keeps_the_reply_so_far(page: Page) -> None:
    def endless(route: Route) -> None:
        route.continue_(post_data={**route.request.post_data_json, "ignore_eos": True, "temperature": 0})

    page.route(COMPLETIONS, endless)
    send(page, "Tell me a story.")
    reply = page.locator(".assistant > .prose")
    expect(reply).to_contain_text(re.compile(r"\w+ \w+"))
    with page.expect_event("requestfailed"):
        button(page, "Stop").click()
    expect(finished(page)).to_contain_text("Stopped")
    start = " ".join(reply.inner_text().split()[:2])

    button(page, "Regenerate").click()
    expect(reply).to_contain_text(start)
    page.reload()
    expect(page.locator(".versions:visible")).to_have_text("2 / 2")
    expect(reply).to_contain_text(start)


def test_a_key_is_asked_for_until_it_is_right(context: BrowserContext, smol_q8: Path) -> None:
    with serve(smol_q8, "--alias", "smol", "--api-key", "sesame") as url:
        page = context.new_page()
        page.goto(url)
        for key, reason in [("barley", "Enter the key"), ("sesame", "did not accept")]:
            expect(page.get_by_role("dialog")).to_contain_text(reason)
            page.keyboard.type(f"{key}\n")
        expect(page.get_by_label("Model", exact=True)).to_have_value("smol")
        configure(page, {"Token limit": "2"})
        expect(say(page, "Hello")).to_contain_text("2 tokens")
    expect(say(page, "Still there?")).to_contain_text("The server cannot be reached.")


def test_failures_are_named_and_lose_nothing(page: Page) -> None:
    expect(say(page, "word " * 3000).locator(".problem")).to_contain_text(re.compile("2,?048"))
    button(page, "New chat").click()
    failures = [
        (
            {"status": 429, "json": {"error": {"message": "Full."}}, "headers": {"Retry-After": "3"}},
            "Full. (Try again in 3",
        ),
        ({"status": 502, "body": "<h1>Oops</h1>"}, "The server answered 502"),
        ({"body": "data: {nonsense\n\n"}, "not JSON"),
        ({"body": events(delta(content="Half"), {"error": {"message": "<b>Broke</b>"}})}, "<b>Broke</b>"),
        ({"body": events(delta(content="Part"))}, "closed before the reply was finished"),
    ]
    requests = script(page, *(reply for reply, _ in failures))
    for number, (_, problem) in enumerate(failures):
        expect(say(page, f"q{number}").locator(".problem")).to_contain_text(problem)
    assert [message["content"] for message in requests[-1]["messages"]] == ["q0\n\nq1\n\nq2\n\nq3", "Half", "q4"]
    page.reload()
    expect(texts(page)).to_have_text(["q0", "", "q1", "", "q2", "", "q3", "Half", "q4", "Part"])


def test_editing_and_regenerating_keep_the_earlier_versions(page: Page) -> None:
    requests = script(page, "a1", "a2", "a2 again", "b1")
    say(page, "q1")
    button(say(page, "q2"), "Regenerate").click()
    expect(texts(page)).to_have_text(["q1", "a1", "q2", "a2 again"])
    button(finished(page), "Previous version").click()
    expect(texts(page)).to_have_text(["q1", "a1", "q2", "a2"])
    expect(button(page, "Previous version")).to_be_focused()

    button(page, "Edit").first.click()
    page.keyboard.type(" edited\n")
    expect(texts(page)).to_have_text(["q1 edited", "b1"])
    sent = [[message["content"] for message in request["messages"]] for request in requests]
    assert sent == [["q1"], ["q1", "a1", "q2"], ["q1", "a1", "q2"], ["q1 edited"]]
    button(page, "Previous version").click()
    expect(texts(page)).to_have_text(["q1", "a1", "q2", "a2 again"])


MARKDOWN = {
    "# Title": "<h3>Title</h3>",
    "*a* **b** ***c*** ~~d~~ `` `e` ``": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> <del>d</del> "
    "<code>`e`</code></p>",
    "**a *b*** ***c* d**": "<p><strong>a <em>b</em></strong> <strong><em>c</em> d</strong></p>",
    r"snake_case_name, 2 * 3 * 4, \*x\*, **open": "<p>snake_case_name, 2 * 3 * 4, *x*, **open</p>",
    "3. a\n   - b\n\n4. c": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>',
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "| a | b |\n| - | -: |\n| `x\\|y` | 2 |": "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
    "<tbody><tr><td><code>x|y</code></td><td>2</td></tr></tbody></table></div>",
    "[a](https://a.test/b_(c)) (http://d.test).": '<p><a href="https://a.test/b_(c)">a</a> '
    '(<a href="http://d.test">http://d.test</a>).</p>',
    "---": "<hr>",
}


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")], ids=["clean", "bom-crlf"])
def test_markdown_is_rendered_and_code_is_copied_exactly(page: Page, start: str, newline: str) -> None:
    code = 'def f():\n\treturn "<b>**x**</b>"  # ```'
    text = start + "\n\n".join([*MARKDOWN, f"```python\n{code}"]).replace("\n", newline)
    chunks = [delta(reasoning_content="Let me see."), *(delta(content=character) for character in text)]
    script(page, {"body": (events(*chunks) + "data: [DONE]\n\n").replace("\n", newline)})
    reply = say(page, "Show me.")
    blocks = reply.locator("> .prose > :not(.code)").evaluate_all("blocks => blocks.map(block => block.outerHTML)")
    assert [re.sub(r' (class|dir|rel|tabindex|target|title)="[^"]*"', "", block) for block in blocks] == [
        *MARKDOWN.values()
    ]

    button(reply, "Copy code").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == code
    expect(reply.get_by_text("Let me see.")).to_be_hidden()
    reply.get_by_text("Thinking").click()
    expect(reply.get_by_text("Let me see.")).to_be_visible()


def test_hostile_output_stays_text(page: Page, server: str) -> None:
    inert = [
        "<script>document.title = 'owned'</script>",
        "<img src=x onerror=alert(1)> <style>body { display: none }</style> &lt;",
        "[a](javascript:alert(1)) [b](JaVaScRiPt:alert(1)) [c](data:text/html,x) [d](/slots) [e](//a.test)",
        "<javascript:alert(1)> ![f](file:///x)",
    ]
    text = "\n\n".join([*inert, f"![leak]({server}/leak)", '```"><img/src=x>\n</code><img src=x>\n```'])
    script(page, {"body": events(delta(content=text, reasoning_content=text)) + "data: [DONE]\n\n"})
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    reply = say(page, inert[1])
    expect(reply.locator("> .prose > p")).to_have_text([*inert, "leak"])
    expect(page.locator(".bubble")).to_have_text(inert[1])
    expect(page.locator(":is(#transcript, #chats) :is(script, img, style)")).to_have_count(0)
    assert reply.locator("a").evaluate_all("links => links.map(link => link.href)") == [f"{server}/leak"] * 2
    assert set(fetched) - {f"{server}/page/icon.svg"} == {f"{server}/v1/chat/completions"}


def test_runaway_nesting_is_still_shown(page: Page) -> None:
    runs = ["> " * 1000, "1. " * 1000, "[" * 1000, "*a " * 1000 + "b* " * 1000, "[a](" * 1000, "*" * 1000]
    script(page, "\n\n".join(f"{run}end{number}" for number, run in enumerate(runs)))
    shown = say(page, "Go on.").text_content()
    assert re.findall(r"end(\d)", shown) == list("012345")


def test_two_tabs_lose_nothing_and_share_a_deletion(context: BrowserContext, page: Page) -> None:
    script(page, "a1", "left answer")
    say(page, "q1")
    other = visit(context, page.url)
    script(other, "right answer")
    expect(texts(other)).to_have_text(["q1", "a1"])
    # The second tab writes without having heard of what the first one added.
    page.evaluate("() => { BroadcastChannel.prototype.postMessage = () => {} }")
    say(page, "left")
    say(other, "right")
    page.reload()
    expect(texts(page)).to_have_text(["q1", "a1", "right", "right answer"])
    button(page, "Previous version").click()
    expect(texts(page)).to_have_text(["q1", "a1", "left", "left answer"])

    button(page, "Delete “q1”").press("Enter")
    button(page, "Delete").click()
    expect(texts(other)).to_have_count(0)
    assert page.evaluate(WITH_TABLE % "table.count()") == 0


WITH_TABLE = """records => new Promise(resolve => {
    indexedDB.open("ingle").onsuccess = ({ target }) => {
        const table = target.result.transaction("messages", "readwrite").objectStore("messages");
        const request = %s;
        table.transaction.oncomplete = () => resolve(request.result);
    };
})"""


def test_the_first_version_of_the_history_opens(page: Page) -> None:
    """Browsers hold records like these. Add to them for a new version, and never change them."""
    common = {"version": 1, "chat": "c"}
    records = [
        {**common, "id": "q", "parent": None, "created": 1, "role": "user", "content": "Old question"},
        {**common, "id": "a", "parent": "q", "created": 2, "role": "assistant", "content": "Old answer"}
        | {"reasoning": "Hm.", "model": "old", "ending": "stop", "tokens": 2, "tokensPerSecond": 12.5},
        {"version": 99, "id": "unknown"},
    ]
    page.evaluate(WITH_TABLE % "records.map(record => table.put(record))", records)
    page.reload()
    page.get_by_role("link", name="Old question").click()
    expect(texts(page)).to_have_text(["Old question", "Old answer"])
    expect(finished(page)).to_contain_text("12.5 tokens/s · 2 tokens · old")
    assert page.evaluate(WITH_TABLE % "table.count()") == 3


def test_a_failed_save_is_reported_and_made_good(page: Page) -> None:
    script(page, "a1")
    page.evaluate("""() => {
        window.put = IDBObjectStore.prototype.put;
        IDBObjectStore.prototype.put = () => { throw new DOMException("No room.", "QuotaExceededError") };
    }""")
    say(page, "q1")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("not saved.*No room"))
    page.evaluate("() => { IDBObjectStore.prototype.put = window.put }")
    button(page, "Try again").click()
    expect(page.get_by_role("alert")).to_be_empty()
    page.reload()
    expect(texts(page)).to_have_text(["q1", "a1"])


def test_enter_does_not_send_with_shift_or_during_composition(page: Page) -> None:
    requests = script(page, "a1")
    page.keyboard.type("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.insert_text("二")
    box(page).dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    box(page).dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    expect(box(page)).to_have_value("one\n二")
    page.keyboard.press("Enter")
    finished(page)
    assert [request["messages"] for request in requests] == [[{"role": "user", "content": "one\n二"}]]


def test_the_chosen_model_is_asked_and_remembered(page: Page) -> None:
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": [{"id": "smol"}, {"id": "owner/big"}]}))
    page.reload()
    page.get_by_label("Model", exact=True).select_option("owner/big")
    page.reload()
    expect(page.get_by_label("Model", exact=True)).to_have_value("owner/big")
    requests = script(page, "a1")
    say(page, "q1")
    assert requests[0]["model"] == "owner/big"


def test_a_phone_gets_a_drawer_and_no_sideways_scrolling(page: Page) -> None:
    page.set_viewport_size({"width": 320, "height": 600})
    page.emulate_media(color_scheme="dark")
    script(page, f"{'w' * 200}\n\n```\n{'c' * 200}\n```\n\n|{'t' * 200}|\n|-|")
    say(page, "q" * 200)
    assert page.evaluate("[document.body.scrollWidth, document.getElementById('scroller').scrollWidth]") == [320, 320]
    assert (
        max(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))))
        < 64
    )
    expect(page.get_by_role("navigation")).to_be_hidden()
    button(page, "Show chats").click()
    button(page, "New chat").click()
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(texts(page)).to_have_count(0)
