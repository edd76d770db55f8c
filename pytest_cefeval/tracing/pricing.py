"""What a model call used and cost. The table of prices is imported late, since that is slow."""

import contextlib
import functools
import math
import threading
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from pytest_cefeval.config import PriceConfig
from pytest_cefeval.results.traces import Usage
from pytest_cefeval.tracing.apis import MISSHAPEN, Json, Request

if TYPE_CHECKING:
    import genai_prices

# Our names for counts of tokens, and those of `genai-prices`.
_COUNTS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_tokens",
    "cache_write": "cache_write_tokens",
    "reasoning": "output_reasoning_tokens",
}


def load_table() -> Any:
    """The table that `genai-prices` bundles. Nothing is fetched."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


@functools.cache
def begin_loading_table() -> None:
    """It is not needed until the first reply."""
    threading.Thread(target=load_table, name="cefeval-prices").start()


def usage_and_cost(
    request: Request, reply: Json, configured: Mapping[str, PriceConfig]
) -> tuple[Usage | None, float | None]:
    """Each is None if unknown. The `configured` prices come first, by the model's name."""
    stated = reply.get("usage") or {}
    cost = stated.get("cost") if isinstance(stated, dict) else None
    # Gateways such as OpenRouter say what they charge.
    charged = float(cost) if isinstance(cost, int | float) and 0 <= cost < math.inf else None
    try:
        provider = load_table().find_provider(None, request.api.provider, None)
        # The request names the model where the reply does not.
        named = {"model": request.model, "modelVersion": request.model, **reply}
        model, counts = provider.extract_usage(named, api_flavor=request.api.flavor)
    except MISSHAPEN:
        return None, charged
    reported = vars(counts)
    usage = Usage(**{ours: reported.get(theirs) for ours, theirs in _COUNTS.items()})
    if usage.input is None:
        return None, charged
    if price := configured.get(request.model) or configured.get(model):
        return usage, _at_price(usage, price)
    if charged is not None:
        return usage, charged
    tier = {key: reply.get(key) or stated.get(key) for key in ("service_tier", "speed")}
    context = {key: value for key, value in tier.items() if isinstance(value, str)}
    return usage, _from_table(counts, [model or "", request.model], request, context)


def _at_price(usage: Usage, price: PriceConfig) -> float | None:
    cache = [
        (usage.cache_read, price.cache_read_price),
        (usage.cache_write, price.cache_write_price),
    ]
    # Cached tokens with no price of their own are input like any other.
    priced = [(count or 0, each) for count, each in cache if each is not None]
    fresh = (usage.input or 0) - sum(count for count, _ in priced)
    total = Decimal()
    for count, each in [*priced, (fresh, price.input_price), (usage.output, price.output_price)]:
        if count:
            if each is None:
                return None
            total += count * Decimal(str(each))
    return float(total / 10**6)


def _from_table(
    counts: "genai_prices.Usage",
    models: list[str],
    request: Request,
    context: Mapping[str, str],
) -> float | None:
    """At the prices of the provider that was called, else of whoever makes a model of that name."""
    table = load_table()
    for provider, url in [(None, request.url), (None, None), (request.api.provider, None)]:
        for model in dict.fromkeys(models):
            with contextlib.suppress(LookupError, ValueError):
                priced = table.calc(counts, model, provider, url, None, context)
                return float(priced.total_price)
    return None


def provider_name(request: Request) -> str:
    """Such as `openai`; the host, for a provider that the table does not know."""
    try:
        return str(load_table().find_provider(None, None, request.url).id)
    except LookupError:
        return request.url.split("/")[2]
