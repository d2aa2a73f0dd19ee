import struct

import numpy as np
import pytest
from PIL import Image

from layerscope.engine.inputs.images import UnreadableImage, read_image

GREY = np.linspace(0, 255, 48).round().reshape(6, 8)
SIGNED = struct.pack("<HHII", 339, 3, 1, 2)  # a TIFF's entry for its sample format


def read_tiff(folder, values):
    path = folder / "x.tif"
    Image.fromarray(values.view(np.int32) if values.dtype == np.uint32 else values).save(path)
    if values.dtype == np.uint32:  # which Pillow reads, and cannot write
        path.write_bytes(path.read_bytes().replace(SIGNED, struct.pack("<HHII", 339, 3, 1, 1)))
    return read_image(path, (3, *values.shape))


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("f4", 1), ("f4", 255), ("f4", 65535), ("i4", 255), ("i4", 65535), ("i4", 2**31 - 1), ("u4", 2**32 - 1)],
)
@pytest.mark.parametrize("brightness", [1, 0.2])
def test_floats_and_32_bits_are_read_in_their_own_range(tmp_path, dtype, white, brightness):
    grey = (GREY * brightness).round()
    found = read_tiff(tmp_path, (grey * white / 255).astype(dtype))
    np.testing.assert_allclose(found, np.broadcast_to(grey, found.shape), atol=0.01)


def test_a_little_overshoot_is_clipped(tmp_path):
    found = read_tiff(tmp_path, np.float32([[-0.03, 0.5, 1.04]]))
    np.testing.assert_allclose(found[0], [[0, 127.5, 255]])


def test_a_dark_picture_of_16_bits_stays_dark(tmp_path):
    np.testing.assert_allclose(read_tiff(tmp_path, GREY.astype(np.uint16))[0], GREY / 257, rtol=1e-5)


@pytest.mark.parametrize("values", [[0, 7], [0, 1000], [-1, 1], [0, 1e9], [0, np.nan], [0, np.inf]], ids=str)
def test_a_range_without_a_customary_white_is_refused(tmp_path, values):
    with pytest.raises(UnreadableImage, match=r"not clear what is white.*\.npy"):
        read_tiff(tmp_path, np.float32([values]))
