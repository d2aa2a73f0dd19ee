import numpy as np
import pytest
from formats.tiny import X, opened, seeded
from PIL import ExifTags, Image

from layerscope.engine.formats.load import load
from layerscope.engine.inputs import images
from layerscope.engine.inputs.reading import conform, input_shapes, input_warnings, read_inputs
from layerscope.engine.model.spec import InputSpec, Spec, specs_by_blob
from layerscope.engine.support.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)


def convolved(folder, channels=3, declared=""):
    return seeded(folder, f"Input x 0 1 x {declared}", f"Convolution y 1 1 x y 0=1 1=1 6={channels}")


def from_array(folder, model, array, **spec):
    np.save(folder / "x.npy", array)
    return next(iter(read_inputs(model, [InputSpec(file=folder / "x.npy", **spec)]).values()))


def from_image(folder, image, channels=3, name="x.png", spec=None, **saving):
    image.save(folder / name, **saving)
    return read_inputs(convolved(folder, channels), [InputSpec(file=folder / name, **spec or {})])["x"]


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "u1", "i8", "?"])
@pytest.mark.parametrize("arrange", [np.array, np.asfortranarray, lambda x: x[None]], ids=["C", "Fortran", "batch"])
def test_any_numeric_array_is_converted_by_value(tmp_path, dtype, arrange):
    got = from_array(tmp_path, convolved(tmp_path), arrange(PLANES.astype(dtype)))
    assert got.dtype == np.float32
    assert got.flags.c_contiguous
    np.testing.assert_array_equal(got, PLANES.astype(dtype))


def test_what_ncnn_would_not_take_is_warned_of(tmp_path):
    model, specs = opened(tmp_path), [InputSpec(file=tmp_path / "x.npy")]
    np.save(tmp_path / "x.npy", X)
    assert input_warnings(model, specs) == []
    np.save(tmp_path / "x.npy", X[None].astype("f8"))
    batch, dtype = input_warnings(model, specs)
    assert "batch" in batch.message
    assert "float64" in dtype.message


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([print]), "pickled"),
        (np.array(["a"]), "real numbers"),
        (np.ones(3, "c8"), "real numbers"),
        (np.ones((3, 0, 2)), "empty"),
        (np.ones((2, 3, 5, 7)), "batch of 2"),
        (np.full((3, 1, 1), 1e300), "range of fp32"),
    ],
    ids=range(6),
)
def test_unusable_arrays(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        from_array(tmp_path, convolved(tmp_path), array)


def test_a_truncated_array_is_refused_from_its_header(tmp_path):
    np.save(tmp_path / "x.npy", PLANES)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated"):
        input_shapes(convolved(tmp_path), [InputSpec(file=tmp_path / "x.npy")])


@pytest.mark.parametrize(("descr", "shape"), [("<f4", (10**9,)), ("<f4", (2**62, 4)), ("<f4", (-1,)), ("|V0", (-1,))])
def test_a_header_that_lies_is_refused(tmp_path, descr, shape):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        file.write(bytes(16))
    with pytest.raises(InputError, match=r"x\.npy: .*(damaged|not real numbers)"):
        read_inputs(convolved(tmp_path), [InputSpec(file=tmp_path / "x.npy")])


def test_an_input_outlives_its_file(tmp_path):
    values = from_array(tmp_path, convolved(tmp_path), PLANES.astype(np.float32))
    np.save(tmp_path / "x.npy", np.zeros(PLANES.shape, np.float32))
    np.testing.assert_array_equal(values, PLANES)


def test_a_leading_one_stays_where_the_graph_needs_it(tmp_path):
    volume = seeded(tmp_path, "Input x 0 1 x", "Convolution3D y 1 1 x y 0=1 1=1 6=1")
    assert conform(volume, "x", np.ones((1, 3, 5, 7))).shape == (1, 3, 5, 7)
    assert conform(volume, "x", np.ones((1, 1, 3, 5, 7))).shape == (1, 3, 5, 7)
    assert conform(convolved(tmp_path, 1), "x", np.ones((1, 5, 7))).shape == (1, 5, 7)
    assert conform(convolved(tmp_path, 1), "x", np.ones((1, 1, 5, 7))).shape == (1, 5, 7)


def test_conform(tmp_path):
    model = opened(tmp_path)
    assert np.shares_memory(conform(model, "image", X, X.shape), X)
    np.testing.assert_array_equal(conform(model, "image", [X.tolist()], X.shape), X)
    with pytest.raises(InputError, match="HWC"):
        conform(model, "image", PIXELS, PLANES.shape)
    with pytest.raises(InputError, match=r'no input "data".*"image"'):
        conform(model, "data", X)
    with pytest.raises(InputError, match="not an array"):
        conform(model, "image", [[1], [1, 2]])


def test_embed_takes_integer_ids(tmp_path):
    model = seeded(tmp_path, "Input x 0 1 x 0=200", "Split s 1 1 x ids", "Embed y 1 1 ids y 0=2 1=5 3=10")
    ids = read_inputs(model, [])["x"]
    assert (ids.dtype, set(ids.tolist())) == (np.int32, set(range(5)))
    assert from_array(tmp_path, model, np.array([[4.0, 1.0]])).tolist() == [4, 1]
    with pytest.raises(InputError, match=r"0\.5"):
        conform(model, "x", [0.5])


def test_specs_are_merged_and_patterns_match(tmp_path):
    model = seeded(tmp_path, "Input a 0 1 a[0] 0=9", "Input caches 0 2 cache_k cache_v")
    specs = [InputSpec("cache_v", shape=(3,)), InputSpec("cache_*", shape=(2,)), InputSpec("a[0]", seed=1)]
    assert input_shapes(model, specs) == {"a[0]": (9,), "cache_k": (2,), "cache_v": (3,)}
    assert list(read_inputs(model, [], ["a[0]"])) == ["a[0]"]
    with pytest.raises(InputError, match='no shape for input "cache_k", "cache_v"'):
        read_inputs(model, [])
    with pytest.raises(InputError, match="3 inputs"):
        input_shapes(model, [InputSpec(shape=(2,))])
    with pytest.raises(InputError, match='no input "kv'):
        input_shapes(model, [InputSpec("kv*", shape=(2,))])
    with pytest.raises(InputError, match="limit"):
        input_shapes(model, [InputSpec("*", shape=(3, 10**5, 10**5))])


def test_random_values_follow_the_seed(tmp_path):
    model = opened(tmp_path)
    first, again, other = (read_inputs(model, [InputSpec(seed=seed)])["image"] for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).all()


def test_mean_and_norm_apply_after_the_channel_order(tmp_path):
    got = from_image(tmp_path, Image.fromarray(PIXELS), spec={"mean": (1, 2, 3), "norm": (0.5,), "bgr": True})
    np.testing.assert_array_equal(got, (PLANES[::-1] - np.reshape([1, 2, 3], (3, 1, 1))) / 2)
    with pytest.raises(InputError, match="mean"):
        from_image(tmp_path, Image.fromarray(PIXELS), spec={"mean": (1, 2)})


def test_an_image_takes_the_given_shape_then_the_models(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo", "PNG")
    model = convolved(tmp_path, declared="0=4 1=2 2=3")
    assert read_inputs(model, [InputSpec(file=tmp_path / "photo", shape=(3, 9, 8))])["x"].shape == (3, 9, 8)
    want = np.asarray(Image.fromarray(PIXELS).resize((4, 2), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    np.testing.assert_array_equal(read_inputs(model, [InputSpec(file=tmp_path / "photo", antialias=True)])["x"], want)


@pytest.mark.parametrize(("channels", "kind"), [(3, "RGB"), (4, "RGBA"), (1, "RGB2GRAY")])
def test_images_are_resized_to_the_level_as_in_ncnn(tmp_path, channels, kind):
    ncnn, dice = pytest.importorskip("ncnn"), np.random.default_rng(channels)
    for rows, columns, height, width in dice.integers(2, 90, (25, 4)).tolist():
        pixels = dice.integers(0, 256, (rows, columns, max(channels, 3)), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "x.png")
        pixel_type = getattr(ncnn.Mat.PixelType, f"PIXEL_{kind}")
        want = np.array(ncnn.Mat.from_pixels_resize(pixels, pixel_type, columns, rows, width, height))
        np.testing.assert_array_equal(images.read_image(tmp_path / "x.png", (channels, height, width)), want)


def test_a_letterbox_pads_and_a_crop_keeps_the_middle(tmp_path):
    boxed = from_image(tmp_path, Image.fromarray(PIXELS), spec={"shape": (3, 9, 7), "fit": "letterbox"})
    np.testing.assert_array_equal(boxed, np.pad(PLANES, ((0, 0), (2, 2), (0, 0)), constant_values=114))
    cropped = from_image(tmp_path, Image.fromarray(PIXELS), spec={"shape": (3, 5, 3), "fit": "crop"})
    np.testing.assert_array_equal(cropped, PLANES[..., 2:5])
    for fit in ("letterbox", "crop"):
        assert from_image(tmp_path, Image.new("RGB", (900, 1)), spec={"shape": (3, 8, 8), "fit": fit}).shape == (
            3,
            8,
            8,
        )


def roughness(values):
    return np.abs(np.diff(values)).mean() / values.std()


def test_an_image_shaped_input_gets_a_picture_unless_it_has_a_seed(tmp_path):
    model, shape = convolved(tmp_path), InputSpec(shape=(3, 96, 128))
    picture, noise = (read_inputs(model, [shape, *more])["x"] for more in ([], [InputSpec(seed=0)]))
    assert roughness(picture) < 0.3 < 1 < roughness(noise)
    np.testing.assert_array_equal(noise, np.random.default_rng([0, 2363233923]).standard_normal(noise.shape, "f4"))
    own = read_inputs(model, [shape, InputSpec(mean=(300,))])["x"]
    assert -300 <= own.min() < own.max() <= -45


@pytest.mark.parametrize(("gain", "top"), [(1, 1), (1 / 255, 255)])
def test_the_picture_is_in_the_range_that_the_weights_suggest(tmp_path, gain, top):
    (tmp_path / "net.param").write_text("7767517\n2 2\nInput x 0 1 x\nConvolution y 1 1 x y 0=1 1=1 5=1 6=3\n")
    np.array([0, gain, gain, gain, -1.5], "f4").tofile(tmp_path / "net.bin")
    picture = read_inputs(load(tmp_path / "net.param"), [InputSpec(shape=(3, 64, 64))])["x"]
    assert 0 <= picture.min() < top / 2 < picture.max() <= top


def test_zero_is_a_seed_like_any_other(tmp_path):
    saved = [InputSpec("x", shape=(3, 16, 16), seed=0), InputSpec(seed=5)]
    assert specs_by_blob(convolved(tmp_path), saved)["x"].seed == 0
    assert "--seed 0" in Spec("net.param", inputs=(InputSpec(seed=0),)).command_line("cpu")


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tiff"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored = from_image(tmp_path, Image.fromarray(PIXELS), name=name)
    upright = from_image(tmp_path, Image.fromarray(PIXELS), name=name, exif=exif)
    np.testing.assert_array_equal(upright, np.rot90(stored, -1, (1, 2)))


def test_grey_palette_alpha_and_16_bits(tmp_path):
    grey, alpha = PIXELS[..., 0], np.zeros((5, 7, 1), np.uint8)
    np.testing.assert_array_equal(from_image(tmp_path, Image.fromarray(grey)), [grey] * 3)
    np.testing.assert_array_equal(from_image(tmp_path, Image.fromarray(grey), 1), [grey])
    np.testing.assert_array_equal(from_image(tmp_path, Image.fromarray(grey.astype("u2") * 257)), [grey] * 3)
    np.testing.assert_array_equal(from_image(tmp_path, Image.fromarray(PIXELS).quantize(), transparency=0), PLANES)
    clear = Image.fromarray(np.dstack([PIXELS, alpha]))
    np.testing.assert_array_equal(from_image(tmp_path, clear), PLANES)
    np.testing.assert_array_equal(from_image(tmp_path, clear, 4), [*PLANES, alpha[..., 0]])


def test_unusable_images(tmp_path, monkeypatch):
    path, model = tmp_path / "x.png", convolved(tmp_path)
    Image.fromarray(PIXELS).save(path)
    whole = path.read_bytes()
    for content, message in [(whole[:90], "truncated"), (b"<html>", "web page"), (b"hello", "no whole image")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_inputs(model, [InputSpec(file=path)])
    path.write_bytes(whole)
    monkeypatch.setattr(images, "MAX_PIXELS", 34)
    with pytest.raises(InputError, match="limit"):
        read_inputs(model, [InputSpec(file=path)])
