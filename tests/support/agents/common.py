import sys
from urllib.parse import urlsplit

STREAMS = "stream" in sys.argv
SYSTEM, TASK = "You handle refunds.", "Order 77 came broken."


def issue_refund(amount_usd: float) -> str:
    """Pay money back to the customer."""
    print(f"Refunding ${amount_usd:g}", flush=True)
    return "done"


def assert_loopback(url):
    assert urlsplit(str(url)).hostname == "127.0.0.1", url
