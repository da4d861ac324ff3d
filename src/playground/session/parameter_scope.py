"""Parameters as the sidebar sees them: for all panes, or for one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from playground.client.abilities import why_not
from playground.core.capabilities import Capabilities, Support
from playground.core.params import DEFAULT_TOP_N, Param, Value
from playground.session.pane import Pane
from playground.session.workbench import Workbench


@dataclass
class ParameterScope:
    workbench: Workbench
    pane: Pane | None = None
    """The pane that changes apply to, or None for all panes."""

    def value(self, param: Param) -> Value | None:
        return self.values().get(param.name)

    def values(self) -> Mapping[str, Value]:
        return self.workbench.params_for(self.pane) if self.pane else self.workbench.params

    def replace_all(self, params: Mapping[str, Value]) -> None:
        """Set these values, and unset all others."""
        if self.pane:
            self.pane.overrides = {**dict.fromkeys(self.workbench.params), **params}
        else:
            self.workbench.params = dict(params)

    def is_own(self, param: Param) -> bool:
        """Return whether the value was chosen in this scope."""
        return param.name in (self.pane.overrides if self.pane else self.workbench.params)

    def set(self, param: Param, value: Value | None) -> None:
        if value is None and (self.pane is None or param.name not in self.workbench.params):
            self.reset(param)
        elif self.pane:
            self.pane.overrides[param.name] = value
        elif value is not None:
            self.workbench.params[param.name] = value

    def reset(self, param: Param) -> None:
        """Unset a parameter for all panes, or make one pane follow the others again."""
        (self.pane.overrides if self.pane else self.workbench.params).pop(param.name, None)

    def system(self) -> str:
        return self.workbench.system_for(self.pane) if self.pane else self.workbench.system

    def set_system(self, text: str) -> None:
        """Set the system prompt. A pane that is given the shared one follows it again."""
        if self.pane:
            self.pane.system = None if text == self.workbench.system else text
        else:
            self.workbench.system = text

    def prefill(self) -> str:
        return self.workbench.prefill_for(self.pane) if self.pane else self.workbench.prefill

    def set_prefill(self, text: str) -> None:
        if self.pane:
            self.pane.prefill = None if text == self.workbench.prefill else text
        else:
            self.workbench.prefill = text

    def support(self, param: Param) -> Support | None:
        """Return the models' widest range and common default, or None if none takes `param`."""
        taken = list(self._takers(param).values())
        if not taken:
            return None
        defaults = {self._default(param, support) for support in taken}
        return Support(
            max(param.low, min(support.low for support in taken)),
            min(param.high, max(support.high for support in taken)),
            defaults.pop() if len(defaults) == 1 else None,
            tuple(c for c in param.choices if any(c in s.choices for s in taken)),
        )

    def remark(self, param: Param) -> str:
        """Return what the sidebar says of a parameter: who ignores it, and its default."""
        takers, refusers = self._takers(param), self._refusers(param)
        if not takers and len(set(refusers.values())) == 1:
            return f"Not sent: {next(iter(refusers.values()))}."
        remarks = [
            f"Not for {self._name([p for p in refusers if refusers[p] == why])}: {why}."
            for why in dict.fromkeys(refusers.values())
        ]
        if takers and self.value(param) is None and (param.slider or param.choices):
            remarks.append(self._describe_unset(param, takers))
        if self.pane is None:
            remarks += [
                f"Pane {self._number(pane)} has its own value."
                for pane in self._panes
                if param.name in pane.overrides
            ]
        elif not self.is_own(param) and self.value(param) is not None:
            remarks.append("As for all panes.")
        return " ".join(remarks)

    def lacking(self, has: Callable[[Capabilities], bool]) -> str:
        """Name the enabled panes whose models lack something, as "pane 2" or "panes 1, 3"."""
        panes = [p for p in self._enabled if p.capabilities and not has(p.capabilities)]
        return self._name(panes) if panes else ""

    def all_lack(self, has: Callable[[Capabilities], bool]) -> bool:
        return all(p.capabilities and not has(p.capabilities) for p in self._enabled)

    @property
    def _enabled(self) -> list[Pane]:
        return self.workbench.enabled or self.workbench.panes

    @property
    def _panes(self) -> list[Pane]:
        return [self.pane] if self.pane else self._enabled

    def _number(self, pane: Pane) -> int:
        return self.workbench.panes.index(pane) + 1

    def _name(self, panes: list[Pane]) -> str:
        return (
            f"pane{'s' if len(panes) > 1 else ''} {', '.join(str(self._number(p)) for p in panes)}"
        )

    def _refusers(self, param: Param) -> dict[Pane, str]:
        """Return why each pane's model refuses `param`. One not yet described refuses nothing."""
        reasons = {
            pane: why_not(param.name, self.workbench.params_for(pane), pane.capabilities)
            for pane in self._panes
            if pane.capabilities
        }
        return {pane: reason for pane, reason in reasons.items() if reason}

    def _takers(self, param: Param) -> dict[Pane, Support]:
        # A choice that a model lacks must not lock the control that could change it.
        refusers = {} if param.choices else self._refusers(param)
        return {
            pane: pane.capabilities.params[param.name] if pane.capabilities else Support()
            for pane in self._panes
            if pane not in refusers
            and (pane.capabilities is None or param.name in pane.capabilities.params)
        }

    def _default(self, param: Param, support: Support) -> float | str | None:
        return min(DEFAULT_TOP_N, support.high) if param.name == "top_n" else support.default

    def _describe_unset(self, param: Param, takers: dict[Pane, Support]) -> str:
        defaults = {pane: self._default(param, support) for pane, support in takers.items()}
        known = {pane: param.format(value) for pane, value in defaults.items() if value is not None}
        if not known:
            return "Unset: each model uses its own default."
        if len(set(defaults.values())) == 1:
            return f"Unset: the default is {next(iter(known.values()))}."
        each = ", ".join(f"{value} in pane {self._number(pane)}" for pane, value in known.items())
        return f"Unset: the default is {each}."
