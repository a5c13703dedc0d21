"""A rule with its parameters and its site, as it is typed: `split-join(4, at=1)`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from typer import BadParameter

from lift.cli.loading import as_name
from lift.ir.errors import RewriteError
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rule import REQUIRED, Rule

_CALL = re.compile(r"(?P<rule>[\w-]+)\s*(?:\((?P<inside>.*)\)|:(?P<after>.*))?", re.DOTALL)
_ARGUMENT = re.compile(r"\s*(?:(\w+)\s*=\s*)?(\[[^\[\]]*\]|[^\s,=()\[\]]+)\s*(?:,|$)")


@dataclass
class RuleCall:
    rule: str
    positional: list[Any] = field(default_factory=list)
    named: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def parse(word: str) -> RuleCall:
        match = _CALL.fullmatch(as_name(word))
        if match is None:
            raise _malformed(word)
        call = RuleCall(match["rule"])
        call.add(match["inside"] or match["after"] or "")
        return call

    def add(self, arguments: str) -> None:
        """Take in arguments that are separated by commas."""
        position, last = 0, None
        while position < len(arguments.rstrip()):
            match = _ARGUMENT.match(arguments, position)
            if match is None:
                raise _malformed(arguments)
            position, name, value = match.end(), match[1], _value(match[2])
            if name in self.named:
                raise BadParameter(f"{name} is given twice", param_hint=self.rule)
            if name:
                self.named[name], last = value, name
            elif last is None:
                self.positional.append(value)
            elif isinstance(value, str) and isinstance(self.named[last], str):
                # In `order=j,i` the comma goes on with a list of names.
                self.named[last] += f",{value}"
            else:
                raise _malformed(arguments)

    def apply(self, derivation: Derivation) -> Derivation:
        rule, named = derivation.rule(self.rule), dict(self.named)
        site = Site(named.pop("stage", None), named.pop("loop", None), named.pop("at", None))
        if not isinstance(site.at, int | None):
            raise BadParameter(f"at is the number of a match, not {site.at!r}")
        free = [name for name in rule.parameters if name not in named]
        if len(self.positional) > len(free):
            hint = f"It is written {signature(rule)}. A list goes in brackets, as in [j,i]."
            raise RewriteError(f"{rule.name} is given too many parameters", hint=hint)
        parameters = dict(zip(free, self.positional, strict=False)) | named
        return derivation.apply(rule.name, site, parameters)


def signature(rule: Rule) -> str:
    """A rule's name and parameters, the optional ones in brackets."""
    names = [name if value is REQUIRED else f"[{name}]" for name, value in rule.parameters.items()]
    return f"{rule.name}({', '.join(names)})" if names else rule.name


def _value(text: str) -> Any:
    if text.startswith("["):
        return [_value(item.strip()) for item in text[1:-1].split(",") if item.strip()]
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        return float(text)
    return text.strip("\"'")


def _malformed(text: str) -> BadParameter:
    forms = "map-fusion, 'split-join(4)' or split-join:n=4,at=1"
    return BadParameter(f"can't read {text!r}; write a rule as in {forms}", param_hint="RULE")
