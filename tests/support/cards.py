"""The stand-in for NVIDIA's software. See tests/drivers/docker/toolkit/README.md."""

import json

from meslab.drivers.engine.node_image import compose_folder
from tests.support.engine import CHECKOUT, client

TOOLKIT = CHECKOUT / "tests/drivers/docker/toolkit"
CARDS = json.loads((TOOLKIT / "cards.json").read_text())
DEVICES = {"nvidiactl": 298, "nvidia-uvm": 299} | {f"nvidia{c['minor']}": c["minor"] for c in CARDS}

# Without meslab's own tools: prints each device that the cgroup does not refuse.
OPENABLE = """
for device in /dev/nvidia[0-9]*; do
  case $( (: < $device) 2>&1) in *"not permitted"*) ;; *) printf '%s ' $device ;; esac
done; echo
"""


def build_driver(out):
    volumes = [f"{out}:/out", f"{TOOLKIT}:/toolkit", f"{compose_folder()}/src:/src"]
    client().containers.run(
        "meslab-lab-base", ["sh", "/toolkit/build"], volumes=volumes, remove=True
    )


def install_nvidia_smi(folder):
    """Writes an nvidia-smi that shows all the cards, with or without their device nodes."""
    source = (TOOLKIT / "nvidia_smi.py").read_text().replace("os.path.exists", "bool")
    (folder / "cards.json").write_text(json.dumps(CARDS))
    source = source.replace("/usr/share/stand-in-cards.json", str(folder / "cards.json"))
    (folder / "nvidia-smi").write_text(source)
    (folder / "nvidia-smi").chmod(0o755)
