"""A saved model holds nothing of its files but pixels."""

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base as Tag

from mcr_image import Inpainter

SECRET = "Quillfeather"


@pytest.mark.parametrize(
    "settings",
    [{"candidates": ["patches"]}, {"max_steps": 2, "candidates": ["kernel-ridge"]}],
    ids=["photos", "a set"],
)
def test_a_model_holds_no_name_path_or_tag(tmp_path, waves, settings):
    folder = tmp_path / SECRET
    folder.mkdir()
    exif = Image.Exif()
    exif[Tag.Artist] = SECRET
    first, *others = map(Image.fromarray, waves(16, 20, 20))
    first.save(folder / f"{SECRET}.tif", save_all=True, append_images=others, description=SECRET)
    first.save(folder / f"{SECRET}-2.jpg", exif=exif, comment=SECRET)
    mask = tmp_path / f"{SECRET}.png"
    Image.fromarray(np.pad(np.ones((4, 4), bool), 8)).save(mask)
    groups = [f"{SECRET} 1", f"{SECRET} 2"]

    model = Inpainter(**settings, random_state=0).fit(folder, mask, groups=groups)
    model.save(tmp_path / "m.mcr")
    content = (tmp_path / "m.mcr").read_bytes()
    assert ("pixels of the images" in model.sharing_note("m.mcr")) == ("max_steps" in settings)
    assert b"random_state" in content  # so its text can be searched
    assert SECRET.encode() not in content and tmp_path.name.encode() not in content
