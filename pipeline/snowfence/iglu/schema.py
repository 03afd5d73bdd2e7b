"""One schema, ready to check data."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError

from snowfence.iglu.compile import Compiled, Lookup
from snowfence.iglu.keys import SchemaKey
from snowfence.iglu.problems import Fault, explain, explain_bound, spell_path
from snowfence.iglu.property_names import Place
from snowfence.iglu.pruning import Places, Steps, indispensable_places, pruned
from snowfence.iglu.shapes import Node
from snowfence.model.outcomes import Problem

MAX_PROBLEMS = 100
_MAX_BACKTRACKED_KEY = 256


def _never(data: Any) -> bool:
    return False


def _has_long_key(data: Any) -> bool:
    if isinstance(data, dict):
        return any(len(key) > _MAX_BACKTRACKED_KEY or _has_long_key(value) for key, value in data.items())
    return isinstance(data, list) and any(map(_has_long_key, data))


def _guarded(rules: Compiled, check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return (lambda data: not _has_long_key(data) and check(data)) if rules.backtracks_on_keys else check


class Schema:
    """With a `fault`, such as a missing or invalid schema, no data is valid."""

    def __init__(
        self, uri: str, document: Node | None, rules: Compiled | Fault, lookup: Lookup = lambda key: None
    ) -> None:
        self._lookup = lookup
        self.uri, self.key, self.document, self._rules = uri, SchemaKey.parse(uri), document, rules
        self.fault = rules if isinstance(rules, Fault) else None
        self.unresolved = [] if isinstance(rules, Fault) else rules.unresolved
        self.valid: Callable[[Any], bool] = _guarded(rules, rules.is_valid) if isinstance(rules, Compiled) else _never

    @cached_property
    def is_plainly_valid(self) -> Callable[[Any], bool]:
        """A quicker test for data that holds no number past SMALL_NUMBER. What it refuses may still be `valid`."""
        rules = self._rules
        return _guarded(rules, rules.quick_check()) if isinstance(rules, Compiled) else _never

    @cached_property
    def root(self) -> Place:
        """Says which keys of this schema's data are names, and which are data."""
        return Place.root(self.document, self._lookup)

    @classmethod
    def compile(cls, uri: str, document: Node, lookup: Lookup = lambda key: None) -> "Schema":
        try:
            return cls(uri, document, Compiled(document, lookup), lookup)
        except ValidationError as error:
            return cls.invalid(uri, f"at {spell_path(error.instance_path)}, {error.message[:300]}", document)
        except ValueError as error:
            return cls.invalid(uri, str(error)[:300], document)
        except RecursionError:
            return cls.invalid(uri, "it is nested too deeply", document)

    @classmethod
    def invalid(cls, uri: str, reason: str, document: Node | None = None) -> "Schema":
        advice = f"The schema itself is invalid: {reason}. Correct it"
        fault = Fault("schema_invalid", f"{advice}, then recover these events.", for_author=f"{advice}.")
        return cls(uri, document, fault)

    def problems(self, data: Any, field: str, limit: int | None = MAX_PROBLEMS) -> list[Problem]:
        """Returns the reasons why `data` is not valid, with exact paths. `field` is the column that holds it."""
        return [
            self._problem(fault, field, None if fault.steps is None else spell_path(fault.steps), fault.value)
            for fault in dict.fromkeys(islice(self._faults(data), limit))
        ]

    def report(self, data: Any, field: str) -> list[Problem]:
        """Returns the problems as a failure keeps them.

        A path is shown unmasked and makes the cause, so it holds no data.
        """
        return self.locate(data, field)[0]

    def locate(self, data: Any, field: str) -> tuple[list[Problem], Places]:
        """Returns what `report` does, and the places of those problems for `valid_part`."""
        faults = dict.fromkeys(islice(self._faults(data), MAX_PROBLEMS))
        problems = [self._problem(fault, field, *fault.concealed(self.root)) for fault in faults]
        return problems, [fault.steps for fault in faults]

    def valid_part(self, data: Any, places: Places) -> Any:
        """Returns invalid `data` without the values at fault, or None if the schema cannot do without them."""
        return pruned(
            data, places, self._indispensable, self.valid, lambda data: [fault.steps for fault in self._faults(data)]
        )

    @cached_property
    def _indispensable(self) -> frozenset[Steps]:
        return indispensable_places({} if self.fault else self.document or {})

    def _problem(self, fault: Fault, field: str, path: str | None, value: str | None) -> Problem:
        return Problem(fault.code, field, fault.message, self.uri if self.key else None, path, value)

    def _faults(self, data: Any) -> Iterator[Fault]:
        rules = self._rules
        if isinstance(rules, Fault):
            yield rules
        elif rules.backtracks_on_keys and _has_long_key(data):
            message = (
                f"A key has more than {_MAX_BACKTRACKED_KEY} characters, too many for a pattern with lookaround. "
                "Simplify the schema's patternProperties, then recover these events."
            )
            yield Fault("pattern_too_slow", message, ())
        else:
            paths = set()
            for error in rules.rules.iter_errors(data):
                for fault in explain(error, rules.patterns):
                    paths.add(fault.steps)
                    yield fault
            yield from (
                fault for fault in map(explain_bound, rules.bounds.iter_errors(data)) if fault.steps not in paths
            )
