"""JavaScript: a user's `process(event)`, run in QuickJS, which has no files, network or processes."""

import base64
import re
from typing import Any

import msgspec
import quickjs

from snowfence.enrich import scripts
from snowfence.enrich.batch import Events
from snowfence.enrich.config import Config, Options
from snowfence.enrich.values import as_snowplow
from snowfence.formats.jsontext import parse_json
from snowfence.model.fields import BY_COLUMN

SECONDS = 2.0  # of processor time for one event
MEMORY = 128 << 20
_STACK = 512 << 10
_OVERRUNS_BORNE = 10  # in a row; more would take hours over a batch

# Copying 131 columns would cost more than most scripts. An event carries those in `loaded`; a getter that wants
# another has it loaded, and the event is run again.
_HARNESS = """
(columns, config) => {
  const {parse, stringify} = JSON, parameters = parse(config);
  let places, values, changes, wanted, dropped, touched;
  const event = {drop() { throw (dropped = true); }};
  for (const column of parse(columns)) {
    const name = column[0].toUpperCase() + column.slice(1);
    const get = () => {
      if (column in changes) return changes[column];
      if (!(column in places)) throw (wanted = column);
      return values[places[column]];
    };
    const set = value => { changes[column] = value ?? null; touched = true; };
    Object.defineProperty(event, column, {get, set});
    event["get" + name] = get;
    event["set" + name] = set;
  }
  Object.freeze(event);
  return (loaded, headerList, ...own) => {
    if (loaded) places = parse(loaded);
    const headers = headerList ? parse(headerList) : undefined;
    values = own, changes = {}, wanted = null, dropped = touched = false;
    try {
      const result = process(event, parameters, headers);
      if (result === undefined && !wanted && !dropped && !touched) return "";
      const odd = typeof result == "function" || typeof result == "symbol";
      return stringify({wanted, dropped, result: odd || result, changes});
    } catch (error) {
      if (error instanceof InternalError) throw error;
      const thrown = typeof error?.toString == "function" ? String(error) : "";
      return stringify({wanted, dropped, kind: error instanceof Error ? error.name : "", thrown});
    }
  };
}
"""
# Scripts often keep their debugging lines. What they print may be personal data, so it goes nowhere.
_SILENCE = "this.print = () => {}; this.console = new Proxy({}, {get: () => () => {}});"
# Handing a script the headers costs more than most scripts do, so one that cannot reach them goes without.
_TWO_PARAMETERS = re.compile(r"(function\s*\w*\s*)?\(\s*\w*\s*(,\s*\w+\s*)?\)")
_BUILT_IN_ERROR = re.compile(r"(Type|Range|Reference|Syntax|URI|Eval)?Error")


class _Parameters(Options, frozen=True):
    script: str
    config: Any = None


def _by_row(columns: dict[str, list[Any]], size: int) -> list[tuple[Any, ...]]:
    return list(zip(*columns.values(), strict=True)) if columns else [()] * size


class _Script:
    untrusted = True

    def __init__(self, config: Config) -> None:
        parameters = config.read(_Parameters)
        self._config = config
        self._parameters = msgspec.json.encode({} if parameters.config is None else parameters.config).decode()
        try:
            self._source = base64.b64decode("".join(parameters.script.split()) + "==", b"-_").decode("utf-8-sig")
        except ValueError:
            raise config.error("`script` is not base64 of UTF-8 text. Encode the source with base64.") from None
        named = re.findall(r"(?:get|\.)(\w+)", self._source.lower().replace(".get", " get"))
        self._columns = [name for name in BY_COLUMN if name in named]
        self._start()

    def _start(self) -> Any:
        """Returns a new engine, so that no state and no thread is shared between batches."""
        context = quickjs.Context()
        context.set_memory_limit(MEMORY)
        context.set_max_stack_size(_STACK)
        context.set_time_limit(SECONDS)
        context.eval(_SILENCE)
        try:
            context.eval(self._source)
            defined = context.eval("typeof process") == "function"
        except (quickjs.JSException, ValueError) as error:
            # The engine's own words can quote the script, which may hold a key.
            kind, line = _BUILT_IN_ERROR.match(str(error)), re.search(r"<input>:(\d+)", str(error))
            place = f"{kind[0] if kind else 'it threw or met a limit'}{f' at line {line[1]}' if line else ''}"
            raise self._config.error(f"the script does not load: {place}. Correct it.") from None
        if not defined:
            raise self._config.error("the script defines no function `process`. Add process(event).")
        declared = context.eval("Function.prototype.toString.call(process)")
        ignores_headers = _TWO_PARAMETERS.match(declared) and not re.search(r"arguments|eval|native code", declared)
        self._takes_headers = not ignores_headers
        return context.eval(_HARNESS)(msgspec.json.encode(list(BY_COLUMN)).decode(), self._parameters)

    def __call__(self, events: Events) -> None:
        columns = {name: as_snowplow(events, name) for name in self._columns}
        engine, told, overruns = self._start(), -1, 0
        values = _by_row(columns, events.size)

        def run(row: int) -> tuple[Any, dict[str, Any]]:
            nonlocal engine, told, overruns, values
            headers = msgspec.json.encode(events.headers[row]).decode() if self._takes_headers else ""
            places = "" if told == len(columns) else msgspec.json.encode({c: n for n, c in enumerate(columns)}).decode()
            told = len(columns)
            try:
                reply = engine(places, headers, *values[row])
            except (quickjs.JSException, MemoryError):
                limits = f"{SECONDS:g} s, {MEMORY >> 20} MB or its stack"
                if (overruns := overruns + 1) >= _OVERRUNS_BORNE:
                    raise self._config.error(f"the script exceeds {limits} on event after event. Correct it.") from None
                engine, told = self._start(), -1
                raise scripts.refuse("script_limit", f"The script exceeded {limits}.") from None
            overruns = 0
            if not reply:  # The script changed nothing, and returned nothing.
                return None, {}
            answer = parse_json(reply)
            if wanted := answer["wanted"]:
                columns[wanted] = as_snowplow(events, wanted)
                values = _by_row(columns, events.size)
                return run(row)
            if answer["dropped"]:
                raise scripts.dropped()
            if "thrown" in answer:
                known = _BUILT_IN_ERROR.fullmatch(str(answer.get("kind")))
                raise scripts.threw(known[0] if known else "a value", answer["thrown"])
            return answer.get("result"), answer["changes"]

        scripts.apply(events, run, self._config.schemas)


def build(config: Config) -> _Script:
    return _Script(config)
