"""Reads the status page."""

import html
import re


async def read(proxy, query="", part=None, **login):
    """The text of the page, or of one section of it."""
    page = (await proxy.get(f"/{query}", **login))[1].partition("<main>")[2].partition("</main>")[0]
    page = re.search(rf'id="{part}".*?</section>', page, re.S)[0] if part else page
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


async def is_green(proxy):
    return 'class="card good"' in (await proxy.get("/"))[1]
