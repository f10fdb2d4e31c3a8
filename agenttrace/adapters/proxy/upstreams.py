"""The servers behind the proxy, and the variables that point a program at it."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from agenttrace.adapters import routing
from agenttrace.adapters.proxy import env_files

ANTHROPIC, OPENAI = "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"
DEFAULTS = {ANTHROPIC: "https://api.anthropic.com", OPENAI: "https://api.openai.com/v1"}
ALIASES = {ANTHROPIC: "ANTHROPIC_API_BASE", OPENAI: "OPENAI_API_BASE"}  # LiteLLM's


class Upstream(NamedTuple):
    url: SplitResult  # the base URL
    via: str | None  # the user's own HTTP proxy

    @classmethod
    def at(cls, base_url: str, environ: Mapping[str, str]) -> "Upstream":
        """Raises `ValueError` if we cannot reach it. The message leaves the URL's secrets out."""
        try:
            url = urlsplit(base_url.strip())
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError
        except ValueError:
            raise ValueError("it is not an http:// or https:// URL") from None
        return cls(url, _http_proxy(url, environ))

    @property
    def origin(self) -> str:
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}"

    @property
    def host(self) -> str:
        return self.url.hostname or ""


class Upstreams(dict[str, Upstream]):
    """By the variable that names each."""

    @classmethod
    def of_command(
        cls, environ: Mapping[str, str], files: Sequence[Path] = ()
    ) -> tuple["Upstreams", list[str]]:
        """Those to stand in for, and why any other is left alone. `files` are `.env` files."""
        urls = {
            name: url for pair in ALIASES.items() for name in pair if (url := environ.get(name))
        }
        left = []
        if ANTHROPIC not in urls:
            if _profile_has_base_url(environ):  # The variable would outrank it.
                left.append(f"a credential profile has a base_url, and {ANTHROPIC} is not set")
            else:
                urls[ANTHROPIC] = DEFAULTS[ANTHROPIC]
        if ALIASES[OPENAI] not in urls:  # For LiteLLM the main variable would outrank it.
            urls.setdefault(OPENAI, DEFAULTS[OPENAI])
        for name, alias in ALIASES.items():
            # Ours would win, and send a gateway's key and prompts to the provider.
            if not environ.get(name) and (path := env_files.setting(files, name, alias)):
                urls.pop(name, None)
                left.append(f"{name} is left to {str(path)!r}")
        upstreams = cls()
        for name, url in urls.items():
            try:
                upstreams[name] = Upstream.at(routing.without_proxy(url), environ)
            except ValueError as error:
                left.append(f"{name} cannot be proxied, as {error}")
        return upstreams, left

    def variables(self, port: int, environ: Mapping[str, str]) -> dict[str, str]:
        """Each base URL keeps all but its origin, which the path's first segment stands for."""
        variables, origins = {}, {}
        for name, upstream in self.items():
            url, address = upstream.url, f"127.0.0.1:{port}"
            user, at, _ = url.netloc.rpartition("@")
            path = f"/{name.lower()}{url.path}"
            variables[name] = url._replace(
                scheme="http", netloc=user + at + address, path=path
            ).geturl()
            origins[f"http://{address}/{name.lower()}"] = upstream.origin
        variables[routing.UPSTREAMS_VARIABLE] = json.dumps(origins)
        if ANTHROPIC in self and not environ.get(ANTHROPIC):
            # Claude Code would take us for a gateway, and send every tool with every request.
            variables["ENABLE_TOOL_SEARCH"] = environ.get("ENABLE_TOOL_SEARCH", "true")
        if any(_variable(environ, f"{scheme}_proxy") for scheme in ("http", "https", "all")):
            for name in "no_proxy", "NO_PROXY":
                if (hosts := environ.get(name) or _variable(environ, "no_proxy")) != "*":
                    variables[name] = f"{hosts},127.0.0.1".lstrip(",")
        return variables

    def route(self, target: str, for_anthropic: bool) -> tuple[Upstream, str] | None:
        """Where a request goes, and its path and query there."""
        name, slash, rest = target[1:].partition("/")
        if upstream := self.get(name.upper()):
            if upstream.origin == DEFAULTS[ANTHROPIC] and rest.partition("?")[0] == "messages":
                rest = f"v1/{rest}"  # Vercel's AI SDK takes the version to be in the base URL.
            return upstream, slash + rest
        if not (upstream := self.get(ANTHROPIC if for_anthropic else OPENAI)):
            return None
        if not for_anthropic and name == "v1":
            target = slash + rest
        return upstream, upstream.url.path.rstrip("/") + target


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name) or environ.get(name.upper(), "")


def _http_proxy(url: SplitResult, environ: Mapping[str, str]) -> str | None:
    via = _variable(environ, f"{url.scheme}_proxy") or _variable(environ, "all_proxy")
    if not via or url.hostname in routing.LOOPBACK:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    hosts = {"no": _variable(environ, "no_proxy")}
    if proxy_bypass_environment(url.netloc.rpartition("@")[2], hosts):
        return None
    if "://" in via and not via.startswith(("http://", "https://")):
        raise ValueError("the proxy that leads to it is not an HTTP one")
    return via if "://" in via else f"http://{via}"


def _profile_has_base_url(environ: Mapping[str, str]) -> bool:
    """Whether any of the Anthropic SDK's profiles names a server. Their secrets lie elsewhere."""
    usual = "%APPDATA%/Anthropic" if sys.platform == "win32" else "~/.config/anthropic"
    folder = environ.get("ANTHROPIC_CONFIG_DIR") or os.path.expanduser(os.path.expandvars(usual))
    for path in Path(folder, "configs").glob("*.json"):
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            url = path.is_file() and json.loads(path.read_bytes()).get("base_url")
            if url and url.rstrip("/") != DEFAULTS[ANTHROPIC]:
                return True
    return False
