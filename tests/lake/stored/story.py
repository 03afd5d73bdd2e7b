"""A little of everything that a lake stores.

`python -m tests.lake.stored.story FOLDER` packs the lake for a new format version. Never pack an old version again.
"""

import sys
import tarfile
from pathlib import Path
from urllib.parse import urlencode

from snowfence.formats.avro import Message
from snowfence.ingest.archive import store_archive
from snowfence.lake.identity import FORMAT
from snowfence.lake.ledger import Lake
from snowfence.model.settings import Settings
from tests.support.logs import NOON, event, thrift, tomcat
from tests.support.project import Project, broken, hit, item

RULES = "rules:\n  - name: uncounted-visits\n    when: {app: mended}\n    remove: vid\n"
FORGOTTEN = "erased@example.com"
IN_LATIN_1 = "müller"
COSTS = "Cost Centre;Paid On;Amount\n0040;03/08/2024;1.234,50\n0107;26/06/2024;8\n"


def tell(root):
    project = Project(root)
    (root / "rules.yaml").write_text(RULES)
    (root / "costs.csv").write_text(COSTS)

    def run(name, records, *flags, code=0):
        project.write(name, records)
        project.settle(name)
        return project.job("run", project.logs / name, *flags, code=code)

    noise = tomcat(path="/wp-login.php", method="GET")
    run("first.log", [hit(1, 2), item(3), hit(4, day=1), broken(5, aid="mended"), broken(6), noise])
    # Format 3 was the first to note an id that is not stored as it was sent.
    garbled = tomcat(path="/i", method="GET", query=urlencode(event(7, uid=IN_LATIN_1), encoding="latin-1"))
    run("second.log.gz", [hit(1, 2), garbled])
    # Format 2 was the first that could forget.
    run("third.log", [tomcat(event(13, uid=FORGOTTEN))])
    project.lines("forget", "--user-id", FORGOTTEN, "--yes")
    project.backfill(1)
    project.job("recover", "--rules", root / "rules.yaml")
    project.job("rollback", run("undone.log", [hit(8, day=2)])["run"])
    run("staged.log", [hit(9, day=3)], "--stage")
    run("held.log", [hit(10, day=4), broken(11, day=4)], "--max-failure-rate", 0, code=3)
    store_archive(Lake.open(str(project.lake)), Settings(), [Message(thrift(event(12)), "1", NOON)])
    project.job("run", project.lake / "archive", code=3)  # the held run still waits
    project.lines("failures", project.one("SELECT cause FROM failures WHERE outcome = 'failure'"), "--mark", "ignored")
    project.lines("sheet", "submit", root / "costs.csv", "--table", "costs", "--owner", "owner@example.com")
    return project


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    told = tell(Path(sys.argv[1]).resolve())
    with tarfile.open(Path(__file__).with_name(f"format-{FORMAT}.tar.xz"), "x:xz") as packed:
        for path in sorted(told.root.iterdir()):
            packed.add(path, path.name, filter=_anonymous)
