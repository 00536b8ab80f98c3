import pytest
import torch
from torch.nn import functional as F

import fltools
from fltools.models.augment import crop_and_flip


def numbered(count):
    ids = torch.arange(count)
    return fltools.Samples(ids.float()[:, None], ids % 3, domains=ids // 3 % 2)


DATA = fltools.Data(numbered(600), numbered(300), ("a", "b", "c"), ("x", "y"))


def test_test_sets_follow_class_and_domain_proportions():
    # Indices 0 mod 6 are class 0 in domain 0, and 4 mod 6 are class 1 in domain 1.
    (client,) = fltools.split(DATA, [[0, 6, 12, 4]], test_size=40)
    ids = client.test.inputs.flatten().long()
    assert (ids % 6).bincount().tolist() == [30, 0, 0, 0, 10]
    assert len(ids.unique()) == 40


def test_a_test_set_shrinks_before_it_bends_its_proportions():
    (client,) = fltools.split(DATA, [[0, 6, 4]], test_size=1000)
    assert client.test.labels.bincount().tolist() == [50, 25]


def test_clients_share_the_data_sets_memory(digits, clients):
    assert all(client.train._pool is digits.train._pool for client in clients)


@pytest.mark.parametrize("part", [[], [600], [-1], [0.5], [True, False]])
def test_a_bad_client_is_named(part):
    with pytest.raises(ValueError, match="Client 1"):
        fltools.split(DATA, [[0], part])


def test_augmented_images_are_shifted_or_mirrored_copies():
    torch.manual_seed(0)
    images, model = torch.randn(40, 3, 12, 10), torch.nn.Identity()
    crops = F.pad(images, [4] * 4, mode="reflect").unfold(2, 12, 1).unfold(3, 10, 1)
    (moved,) = crop_and_flip(model, (images,))
    straight, mirrored = (
        (c == moved[:, :, None, None]).all(1).flatten(3).all(3).flatten(1)
        for c in (crops, crops.flip(-1))
    )
    assert (straight | mirrored).any(1).all()
    assert 10 < mirrored.any(1).sum() < 30
    assert (straight | mirrored).any(0).sum() > 20
    assert crop_and_flip(model.eval(), (images,))[0] is images


def test_a_class_with_one_test_sample_shrinks_no_other():
    train = fltools.Samples(torch.zeros(1000, 1), torch.arange(1000) % 10)
    test = fltools.Samples(
        torch.zeros(501, 1), torch.cat([torch.arange(500) % 9, torch.tensor([9])])
    )
    data = fltools.Data(train, test, tuple("0123456789"))
    for client in fltools.split(data, [range(k * 200, k * 200 + 200) for k in range(5)]):
        assert client.test.labels.bincount().tolist() == [10] * 9 + [1]
