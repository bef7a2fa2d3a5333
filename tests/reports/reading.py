"""Reads a page as a browser would, to see what is markup and what is text."""

from html.parser import HTMLParser

AWKWARD = ["<b>", "$x$", "柴犬", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }}", "a & b", "=1+1"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.texts.append(" ".join(data.split()))

    def images(self, kind=""):
        return [a for tag, a in self.tags if tag == "img" and a["src"].startswith(f"data:image/{kind}")]

    def is_self_contained(self):
        places = [value for _, a in self.tags for key, value in a.items() if key in ("src", "href")]
        active = [
            tag for tag, a in self.tags if tag in ("script", "link") or any(k.startswith("on") for k in a)
        ]
        return not active and all(place.startswith(("data:", "#")) for place in places)
