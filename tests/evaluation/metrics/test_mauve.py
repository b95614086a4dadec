import numpy as np
import pytest

from elf_lightning.evaluation.metrics.mauve import area_under_divergence_curve, mauve
from tests.recorded import recorded

RECORDED = recorded("mauve")
FEATURES = RECORDED["features"].float().numpy()


def test_mauve_is_the_authors_within_the_spread_over_seeds():
    for news, values in zip(RECORDED["news_texts"].tolist(), RECORDED["values"], strict=True):
        mean, spread = mauve(FEATURES[:200], FEATURES[200 + news : 400 + news])
        assert abs(mean - values.mean()) < values.std() and 1 / 3 < spread / values.std() < 3, news
    assert area_under_divergence_curve(RECORDED["p"], RECORDED["q"]) == pytest.approx(RECORDED["area"].item())


def test_a_set_against_itself_gets_one_however_its_features_are_rounded():
    rng = np.random.default_rng(0)
    few_texts = [np.repeat(np.eye(3), [a, b, 32 - a - b], 0) for a in range(1, 11, 3) for b in range(a, 16, 3)]
    for features in *few_texts, np.ones((32, 3)), FEATURES[:64]:
        assert mauve(features, features + 1e-6 * rng.normal(size=features.shape)) == pytest.approx((1, 0), abs=1e-9)


def test_the_order_of_the_texts_changes_nothing():
    real, samples = FEATURES[:64], FEATURES[370:434]
    assert mauve(real, samples) == pytest.approx(mauve(np.roll(real, 7, 0), samples[::-1]))
