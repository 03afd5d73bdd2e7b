"""Small collector logs, written from the format's description."""

import base64
import gzip
import json
import struct
import time
import uuid
from urllib.parse import quote, urlencode

NOON = 1_709_640_000_000  # 2024-03-05T12:00:00Z
SP = "iglu:com.snowplowanalytics.snowplow"
TP2 = "/com.snowplowanalytics.snowplow/tp2"


def event_id(number):
    return str(uuid.UUID(int=number, version=4))


def event(number, **params):
    """A page view whose id follows from `number`. A parameter given as None is left out."""
    params = {"e": "pv", "p": "web", "tv": "js-3.24.6", "aid": "shop", "eid": event_id(number)} | params
    return {name: value for name, value in params.items() if value is not None}


def entity(name, data, version="1-0-0"):
    return {"schema": f"iglu:com.example/{name}/jsonschema/{version}", "data": data}


def contexts(*entities):
    return json.dumps({"schema": f"{SP}/contexts/jsonschema/1-0-0", "data": entities})


def unstruct(inner):
    return json.dumps({"schema": f"{SP}/unstruct_event/jsonschema/1-0-0", "data": inner})


def payload(events):
    return json.dumps({"schema": f"{SP}/payload_data/jsonschema/1-0-4", "data": list(events)})


def tomcat(*events, ms=NOON, path=TP2, method="POST", query="", agent="Mozilla/5.0", ip="203.0.113.7"):
    """A Clojure collector's line: a POST of `events`, or a request with no body if there are none."""
    body = base64.urlsafe_b64encode(payload(events).encode()).decode() if events else "-"
    stamp = time.strftime("%Y-%m-%d\t%H:%M:%S", time.gmtime(ms // 1000))
    fields = [stamp, "-", "-", ip, method, "collector", path, "200", "-", quote(agent, safe="")]
    fields += [f"{query}&cv=clj-1.1.0&nuid=-", "-", "-", "-", "application%2Fjson" if events else "-", body]
    return "\t".join(fields).encode()


def pixel(params, **request):
    return tomcat(path="/i", method="GET", query=urlencode(params), **request)


def thrift(*events, ms=NOON, path=TP2, query=None, body=None, content_type=None, headers=(), ip="203.0.113.7", **more):
    """A bare CollectorPayload: a POST of `events`, or the request described. `more` takes agent, referer and nuid."""

    def sized(text):
        data = text if isinstance(text, bytes) else text.encode()
        return struct.pack(">i", len(data)) + data

    if events:
        body, content_type = payload(events), content_type or "application/json"
    strings = {100: ip, 210: "UTF-8", 220: "ssc-2.10.0", 300: more.get("agent"), 310: more.get("referer"), 320: path}
    strings |= {330: query, 340: body, 360: content_type, 410: more.get("nuid")}
    strings[31337] = f"{SP}/CollectorPayload/thrift/1-0-0"
    fields = [struct.pack(">bhq", 10, 200, ms)]
    fields += [struct.pack(">bh", 11, number) + sized(text) for number, text in strings.items() if text is not None]
    fields += [struct.pack(">bhbi", 15, 350, 11, len(headers)), *map(sized, headers)]
    return b"".join(fields) + b"\0"


def write_log(path, lines, unfinished=b""):
    """`unfinished` is the start of one more line, which has no ending yet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = b"".join(line + b"\n" for line in lines) + unfinished
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
    return path


def write_schema(root, name, properties, version="1-0-0", **keywords):
    """`com.example/<name>` as an object schema in the repository at `root`."""
    path = root / "schemas" / "com.example" / name / "jsonschema" / version
    path.parent.mkdir(parents=True, exist_ok=True)
    schema = {
        "$schema": "http://iglucentral.com/schemas/com.snowplowanalytics.self-desc/schema/jsonschema/1-0-0#",
        "self": {"vendor": "com.example", "name": name, "format": "jsonschema", "version": version},
        "type": "object",
        "properties": properties,
    }
    path.write_text(json.dumps(schema | keywords))
    return path
