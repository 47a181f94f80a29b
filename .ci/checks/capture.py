"""Checks a RenderDoc capture of a two-layer LSTM's training step, as `renderdoccmd` converts it."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

# A kernel, and labels that it must run under, outermost first.
DISPATCHES = [
    ("index/embedding", ["embedding"]),
    ("matmul/", ["lstm", "layer 0", "project"]),
    ("rnn/forward", ["lstm", "layer 1", "recur"]),
    ("rnn/backward", ["lstm_backward", "layer 0", "recur"]),
    ("loss/cross_entropy", ["cross_entropy"]),
]
BUFFERS = ["scratch", "fault record", "loss history"]
# The call that makes an object, and the field that holds it.
NAMED = {
    "vkAllocateDescriptorSets": "DescriptorSet",
    "vkCreateBuffer": "Buffer",
    "vkCreateCommandPool": "CmdPool",
    "vkCreateComputePipelines": "Pipeline",
    "vkCreateDescriptorPool": "DescriptorPool",
    "vkCreateDescriptorSetLayout": "SetLayout",
    "vkCreatePipelineCache": "PipelineCache",
    "vkCreatePipelineLayout": "PipelineLayout",
    "vkCreateSemaphore": "Semaphore",
    "vkCreateShaderModule": "ShaderModule",
}
PREFIX = "vkseq "


def field(call: ElementTree.Element, name: str) -> str:
    return call.findtext(f".//*[@name='{name}']") or ""


class Capture:
    def __init__(self, xml: Path, buffers: Path) -> None:
        self.chunks = list(ElementTree.parse(xml).iter("chunk"))
        self.buffers = ZipFile(buffers)
        namings = self.calls("vkSetDebugUtilsObjectNameEXT")
        self.names = {field(call, "Object"): field(call, "ObjectName") for call in namings}

    def calls(self, name: str) -> list[ElementTree.Element]:
        return [chunk for chunk in self.chunks if chunk.get("name") == name]

    def dispatches(self) -> Iterator[tuple[str, list[str]]]:
        """The name of each one's pipeline, and the labels that are open around it."""
        labels: defaultdict[str, list[str]] = defaultdict(list)
        bound: dict[str, str] = {}
        for call in self.chunks:
            commands = field(call, "commandBuffer")
            match call.get("name"):
                case "vkCmdBeginDebugUtilsLabelEXT":
                    labels[commands].append(field(call, "pLabelName"))
                case "vkCmdEndDebugUtilsLabelEXT":
                    labels[commands].pop()
                case "vkCmdBindPipeline":
                    bound[commands] = self.names.get(field(call, "pipeline"), "")
                case "vkCmdDispatch":
                    yield bound[commands], list(labels[commands])
        if any(labels.values()):
            sys.exit("a label is never closed")


def faults(capture: Capture) -> Iterator[str]:
    dispatches = list(capture.dispatches())
    print(f"{len(dispatches)} dispatches and {len(capture.names)} named objects")
    yield from (f"{kernel} has no label" for kernel, labels in dispatches if not labels)
    for wanted, path in DISPATCHES:
        if not any(
            kernel.startswith(PREFIX + wanted) and [text for text in labels if text in path] == path
            for kernel, labels in dispatches
        ):
            yield f"no dispatch of {wanted} is under {' > '.join(path)}"
    for name in BUFFERS:
        if PREFIX + name not in capture.names.values():
            yield f"no buffer is named {name}"
    for maker, result in NAMED.items():
        names = [capture.names.get(field(call, result), "") for call in capture.calls(maker)]
        if not names or not all(name.startswith(PREFIX) for name in names):
            yield f"not all that {maker} made is named"
    for call in capture.calls("vkCreateShaderModule"):
        if b"@compute" not in capture.buffers.read(field(call, "pCode").zfill(6)):
            yield f"{capture.names.get(field(call, 'ShaderModule'))} does not carry its WGSL"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xml", type=Path)
    parser.add_argument("buffers", type=Path)
    arguments = parser.parse_args()
    sys.exit("\n".join(faults(Capture(arguments.xml, arguments.buffers))) or None)


if __name__ == "__main__":
    main()
