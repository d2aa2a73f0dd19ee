"""Writes the ONNX files that `conversions.py` takes: ResNet-18 and ViT from the model hub, and a small decoder.

usage: export_originals.py FOLDER        (needs torch, transformers and onnx, but not Layerscope)
"""

import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from transformers import ViTForImageClassification


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    """Built here, under timm's names, because timm itself needs torchvision."""
    parts = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "act": nn.ReLU()}
    parts["pool"] = nn.MaxPool2d(3, 2, 1)
    for number, width in enumerate((64, 128, 256, 512), 1):
        parts[f"layer{number}"] = nn.Sequential(Residual(max(width // 2, 64), width), Residual(width, width))
    parts |= {"mean": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


class Decoder(nn.Module):
    """A U-shaped network with random weights, which resizes in four ways."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1), nn.LeakyReLU(0.2))
        self.down = nn.Sequential(nn.Conv2d(16, 32, 3, 2, 1), nn.GroupNorm(4, 32), nn.SiLU())
        self.deep = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(32, 32, 3, 1, 2, 2), nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 32, 1), nn.Sigmoid())
        self.merge = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(64, 16, 3), nn.InstanceNorm2d(16), nn.ELU())
        self.up = nn.Sequential(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.ReLU())
        self.head = nn.Sequential(nn.Conv2d(16, 12, 3, 1, 1), nn.PixelShuffle(2), nn.Tanh())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        near = self.stem(x)
        middle = self.down(near)
        far = self.deep(middle)
        far = functional.interpolate(far * self.gate(far), scale_factor=2, mode="bilinear", align_corners=True)
        y = functional.interpolate(self.merge(torch.cat([far, middle], 1)), scale_factor=2, mode="nearest")
        return self.head(self.up(torch.cat([y, near], 1)))


def main(folder: str) -> None:
    torch.manual_seed(0)
    Path(folder).mkdir(parents=True, exist_ok=True)
    vit = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224", attn_implementation="eager")
    for name, model, side in (("decoder", Decoder(), 32), ("resnet18", resnet18(), 224), ("vit", vit, 224)):
        example = (torch.randn(1, 3, side, side),)
        torch.onnx.export(model.eval(), example, f"{folder}/{name}.onnx", opset_version=17, dynamo=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
