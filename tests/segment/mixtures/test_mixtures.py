import numpy as np
import pytest
from scipy import ndimage, optimize, special, stats
from sklearn.mixture import GaussianMixture

from napari_segscope import SegscopeError, metrics, segment
from napari_segscope.segment.mixtures import dirichlet
from napari_segscope.segment.mixtures.em import start_from_kmeans
from napari_segscope.segment.points import Points
from tests.scenes import COLOURS, GREYS, agreement, ragged_mask, scene

grey_and_colour = pytest.mark.parametrize("palette", [GREYS, COLOURS], ids=["grey", "colour"])


def scaled_pixels(result):
    (block,) = result.prepared.blocks
    return block.values.reshape(len(block.values), -1).T.astype(float)


def plain_t_mixture(x, start, passes, per_pixel):
    """The two-level EM on every pixel of (N, D) x; returns (K, N) memberships and the freedoms."""
    first, (n, d) = start.components, x.shape
    eta, mu, sigma, nu = (
        each.copy() for each in (first.shares, first.means, first.covariances, first.freedom)
    )
    pi = np.exp(start.log_prior)
    for done in range(passes + 1):
        w = np.empty((*eta.shape, n))
        for j, r in np.ndindex(eta.shape):
            w[j, r] = (
                pi[j] * eta[j, r] * stats.multivariate_t(mu[j, r], sigma[j, r], nu[j, r]).pdf(x)
            )
        w /= w.sum(axis=(0, 1))
        z = w.sum(axis=1)
        if done == passes:
            break
        for j, r in np.ndindex(eta.shape):
            delta = ((x - mu[j, r]) @ np.linalg.inv(sigma[j, r]) * (x - mu[j, r])).sum(axis=1)
            u, mass = (nu[j, r] + d) / (nu[j, r] + delta), w[j, r].sum()
            eta[j, r] = mass / z[j].sum()
            mu[j, r] = np.average(x, axis=0, weights=w[j, r] * u)
            sigma[j, r] = (w[j, r] * u * (x - mu[j, r]).T) @ (x - mu[j, r]) / mass
            half = (nu[j, r] + d) / 2
            rest = 1 + w[j, r] @ (np.log(u) - u) / mass + special.psi(half) - np.log(half)
            nu[j, r] = optimize.brentq(
                lambda v, rest=rest: np.log(v / 2) - special.psi(v / 2) + rest, 0.5, 200
            )
        pi = z if per_pixel else z.mean(axis=1)
    return z, nu


@grey_and_colour
@pytest.mark.parametrize("prior", ["class", "pixel"])
@pytest.mark.parametrize("n_components", [1, 2])
def test_t_mixture_follows_the_equations(palette, prior, n_components):
    image, _ = scene(noise=24, palette=palette)
    options = {"prior": prior, "n_components": n_components, "tolerance": 0, "max_iterations": 6}
    result = segment.student_t_mixture(image, 3, **options)
    start = start_from_kmeans(Points.of(result.prepared, 3), 3, n_components, 4.0)
    z, nu = plain_t_mixture(scaled_pixels(result), start, 6, prior == "pixel")
    np.testing.assert_allclose(result.memberships.reshape(3, -1), z[result.order], atol=2e-3)
    np.testing.assert_allclose(result.block_model.components.freedom, nu, rtol=1e-3)
    assert (result.report["iterations"], result.report["stopped"]) == (6, "reached the limit")


@grey_and_colour
def test_gaussian_mixture_reaches_the_optimum_of_scikit_learn(palette):
    image, _ = scene(noise=18, palette=palette)
    result = segment.gaussian_mixture(image, 3, tolerance=1e-7)
    x = scaled_pixels(result)
    peer = GaussianMixture(3, tol=1e-7, max_iter=500, random_state=0).fit(x)
    expected = peer.predict_proba(x).T[np.argsort(peer.means_.sum(axis=1))]
    np.testing.assert_allclose(result.memberships.reshape(3, -1), expected, atol=5e-3)
    assert result.report["stopped"] == "converged"


def test_t_mixture_recovers_heavy_tails():
    random = np.random.default_rng(0)
    image = np.clip(random.standard_t(3, (300, 300)), -40, 40) + 14 * (np.arange(300) < 100)
    fitted = segment.student_t_mixture(
        image, 2, n_components=1, tolerance=1e-7
    ).block_model.components
    np.testing.assert_allclose(fitted.freedom, 3, rtol=0.1)


def test_a_prior_per_pixel_hardens_the_memberships():
    image, _ = scene(noise=30)
    sure = [
        np.mean(segment.student_t_mixture(image, prior=prior).memberships.max(axis=0) > 0.99)
        for prior in ("class", "pixel")
    ]
    assert sure[0] < 0.7 < 0.95 < sure[1]


@pytest.mark.parametrize("method", ["gaussian_mixture", "student_t_mixture", "dirichlet_mixture"])
def test_grey_stored_as_colour_is_still_grey(method):
    image, _ = scene(noise=24)
    run = getattr(segment, method)
    assert agreement(run(np.dstack([image] * 3)).labels, run(image).labels) > 0.998


@pytest.mark.parametrize("method", ["kmeans", "gaussian_mixture", "student_t_mixture", "threshold"])
def test_a_small_painted_class_does_not_drift_to_a_larger_mode(method):
    image, _ = scene((96, 112), noise=3, palette=np.array([40, 220, 125]))
    image[2:8, 90:96], scribbles = 75, np.zeros(image.shape, np.uint8)
    scribbles[3, 91:95], scribbles[80, 40:60], scribbles[40:60, 10] = 1, 2, 3
    labels = getattr(segment, method)(image, 3, scribbles=scribbles).labels
    assert (labels[2:8, 90:96] == 1).all()
    assert np.mean(labels[78:, 40:] == 2) > 0.95


def plain_dirichlet_prior(z, inside, beta, window):
    sums = ndimage.uniform_filter(z * inside, (1, *window), mode="constant")
    around = sums / np.maximum(sums.sum(axis=0), 1e-12)
    return special.softmax(beta * around, axis=0), around


def densities(x, means, variances):
    return np.array([stats.norm.pdf(x, m, v**0.5) for m, v in zip(means, variances, strict=True)])


@pytest.mark.parametrize(
    ("shape", "spacing", "window"),
    [((48, 56), None, (5, 5)), ((10, 24, 28), (2, 1, 1), (3, 5, 5))],
)
def test_dirichlet_mixture_follows_the_equations(shape, spacing, window):
    image, _ = scene(shape, noise=30)
    inside = ragged_mask(shape)
    options = {"mask": inside, "spacing": spacing, "smoothing": 4, "tolerance": 0}
    result = segment.dirichlet_mixture(image, 3, max_iterations=5, **options)
    x = (image - result.prepared.low) / result.prepared.span
    start = start_from_kmeans(Points.of(result.prepared, 3), 3)
    means, variances = start.components.means.ravel(), start.components.covariances.ravel()
    pi = first = np.exp(start.log_prior).reshape(3, *[1] * x.ndim)

    def expect(pi):
        z = pi * densities(x, means, variances)
        z *= inside / z.sum(axis=0)
        return z, plain_dirichlet_prior(z, inside, 4, window)[0]

    for _ in range(5):
        z, pi = expect(pi)
        means = [np.average(x, weights=each) for each in z]
        variances = [np.average((x - m) ** 2, weights=w) for m, w in zip(means, z, strict=True)]
    pi = first
    for _ in range(dirichlet.SWEEPS + 1):
        z, pi = expect(pi)
    np.testing.assert_allclose(result.memberships, z[result.order], atol=2e-3)


def test_fitted_smoothing_maximises_the_likelihood_of_the_prior():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(80, 90)), 2)
    image = (field > 0) + np.random.default_rng(1).normal(0, 0.3, field.shape)
    result = segment.dirichlet_mixture(image, 2, tolerance=1e-6)

    def loss(beta):
        prior, _ = plain_dirichlet_prior(result.memberships, True, beta, (5, 5))
        return -(result.memberships * np.log(prior)).sum()

    best = optimize.minimize_scalar(loss, bounds=(0, 30)).x
    assert result.report["smoothing"] == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("shape", [(60, 70), (400, 420), (40, 60, 70)])
def test_neighbours_overcome_noise(shape):
    image, truth = scene(shape, noise=30)
    assert agreement(segment.gaussian_mixture(image).labels, truth) < 0.92
    assert agreement(segment.dirichlet_mixture(image).labels, truth) > 0.98


def test_a_class_too_rare_for_the_patches_survives():
    image = np.random.default_rng(0).normal(100, 2, (1200, 1200))
    image[:, :500] += 30
    image[700:712, 800:812] += 400
    assert (segment.dirichlet_mixture(image).labels == 3).sum() == 144


def test_an_even_window_is_refused():
    with pytest.raises(SegscopeError, match="odd"):
        segment.dirichlet_mixture(scene()[0], window=4)


def test_brainweb(real_data):
    volume, labels = real_data.brainweb(9)
    image, truth = volume[:, :, 80:100], labels[:, :, 80:100]
    methods = (segment.gaussian_mixture, segment.student_t_mixture, segment.dirichlet_mixture)
    gaussian, student, spatial = (
        np.mean(list(metrics.dice(method(image, mask=truth).labels, truth).values()))
        for method in methods
    )
    assert min(gaussian, student) > 0.85
    assert spatial > gaussian + 0.01
