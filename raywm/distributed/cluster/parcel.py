"""An experiment with its code, assets and input files, as one archive for the head."""

import copy
import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from raywm.errors import InputError
from raywm.experiments.document import Document
from raywm.experiments.overrides import change_inputs
from raywm.experiments.plan import Plan
from raywm.runs import copies
from raywm.user_code import Code

MAX_BYTES = 100 * 2**20  # the most that Ray's dashboard takes in one request
_SENT = "parcel:"


def pack(plan: Plan) -> bytes:
    """Inputs that exist here are sent. Any other is taken to be on the head, where relative paths start at home."""
    buffer = io.BytesIO()
    values = copy.deepcopy(plan.document.values)
    sent: dict[Path, str] = {}

    def require_room(name: Any, size: int = 0) -> None:
        if buffer.tell() + size > MAX_BYTES - 2**20:
            raise InputError(
                f"with {name}, the experiment passes {MAX_BYTES >> 20} MiB, the most that Ray's Jobs API takes. Put "
                "large files on the nodes with `file_mounts` in the cluster's file, and give their path there."
            )

    def send(text: str) -> str:
        if not (path := Path(text)).exists():
            bases = [base for base in (Path.cwd(), Path.home()) if path.is_relative_to(base) and base != base.parent]
            return str(path.relative_to(bases[0])) if bases else text
        if path not in sent:
            sent[path] = f"inputs/{len(sent)}/{path.name}"
            names = [name for name in copies.contents(path) if "/checkpoints/" not in name] if path.is_dir() else [""]
            for name in names:
                require_room(path, (path / name).stat().st_size)
                archive.write(path / name, Path(sent[path], name))
        return _SENT + sent[path]

    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for name, data in plan.code.files.items():
            archive.writestr(f"code/{name}", data)
            require_room(name)
        change_inputs(values, send)
        about = {"name": plan.name, "values": values, "origins": plan.document.origins, "files": list(plan.code.files)}
        archive.writestr("parcel.json", json.dumps(about | {"left_behind": plan.code.left_behind}))
    return buffer.getvalue()


def unpack(folder: Path) -> Plan:
    """The plan, from the folder into which Ray has extracted the archive."""
    about = json.loads((folder / "parcel.json").read_bytes())
    change_inputs(
        about["values"],
        lambda text: str(folder / text.removeprefix(_SENT) if text.startswith(_SENT) else Path(text).absolute()),
    )
    code = replace(Code.read(folder / "code", about["files"]), left_behind=tuple(about["left_behind"]))
    return Plan(about["name"], Document(about["values"], about["origins"]), code)
