"""Calls to the Hugging Face hub that end: each request has a time-out, and the cache serves during an outage."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import constants, errors, set_client_factory, try_to_load_from_cache
from huggingface_hub.utils import _http, http_backoff

Loaded = TypeVar("Loaded")


def load_from_hub(load: Callable[..., Loaded], name: str, **options: Any) -> Loaded:
    """Call `load` with a hub name or a path. It takes `local_files_only`, as the hub's libraries do."""
    if Path(name).exists():
        return load(name, local_files_only=True, **options)
    limit_waiting()
    timeout = min(constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    for retries in 0, 2:  # only what the cache lacks is worth waiting for
        try:
            # Asked once here, since transformers would wait anew for each file that it looks for.
            probe: dict[str, Any] = {"timeout": timeout, "follow_redirects": False, "retry_on_status_codes": ()}
            http_backoff("HEAD", constants.ENDPOINT, max_retries=retries, **probe)
            return load(name, local_files_only=False, **options)
        except Exception as error:  # the hub client and transformers share no narrower type
            with suppress(Exception):
                return load(name, local_files_only=True, **options)
            if not is_outage(error):
                raise
            outage = error
    raise ConnectionError(f"the hub is out of reach, and its cache has no copy. {outage}") from outage


def is_downloaded(name: str) -> bool:
    """Whether a model is on this machine. What is no hub name counts as here, so that loading it names the fault."""
    with suppress(errors.HFValidationError):
        return Path(name).exists() or isinstance(try_to_load_from_cache(name, "config.json"), str)
    return True


def limit_waiting() -> None:
    """The hub's client lists files without any time-out, and has no setting for one. A user's own client is kept."""
    factory = _http._GLOBAL_CLIENT_FACTORY
    if getattr(factory, "func", None) is not _client_with_timeouts:
        set_client_factory(partial(_client_with_timeouts, factory))


def _client_with_timeouts(factory: Callable[[], Any]) -> Any:
    client = factory()
    client.event_hooks["request"].append(_add_timeout)
    return client


def _add_timeout(request: Any) -> None:
    """To requests that read. The client is the whole process's, and an upload may rightly take long."""
    if request.method in ("GET", "HEAD") or "/paths-info/" in request.url.path:
        seconds = 3 * constants.HF_HUB_DOWNLOAD_TIMEOUT  # a large set's listing is slower than a download's first byte
        request.extensions["timeout"] = {
            step: limit or seconds for step, limit in request.extensions["timeout"].items()
        }


def find_cause(error: BaseException | None, *kinds: type[BaseException]) -> Any:
    """The error of such a kind, among this one and those that led to it. The libraries wrap theirs in others."""
    while error is not None and not isinstance(error, kinds):
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return error


def is_outage(error: BaseException) -> bool:
    """Whether asking again later may help."""
    if answer := find_cause(error, errors.HfHubHTTPError):
        return answer.response.status_code >= 500 or answer.response.status_code in (408, 429)
    return find_cause(error, errors.HTTPError, ConnectionError, TimeoutError) is not None
