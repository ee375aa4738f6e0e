"""Every trainer, by the name that settings use."""

from mfcore.models.als import ALS
from mfcore.models.baseline import Baseline
from mfcore.models.bayesian_als import BayesianALS
from mfcore.models.ease import EASE
from mfcore.models.funk_svd import FunkSVD
from mfcore.models.implicit_als import ImplicitALS
from mfcore.models.interest import InterestTrainer, Popular
from mfcore.models.iterative_svd import IterativeSVD
from mfcore.models.lda import LDA
from mfcore.models.orthogonal import Orthogonal
from mfcore.models.plsa import PLSA
from mfcore.models.svd import SVD
from mfcore.models.svdpp import SVDpp
from mfcore.models.time_svdpp import TimeSVDpp
from mfcore.models.trainer import RatingTrainer

RATING_TRAINERS: dict[str, type[RatingTrainer]] = {
    trainer.name: trainer
    for trainer in (FunkSVD, ALS, BayesianALS, Baseline, SVD, IterativeSVD, Orthogonal, SVDpp, TimeSVDpp)
}
INTEREST_TRAINERS: dict[str, type[InterestTrainer]] = {
    trainer.name: trainer for trainer in (EASE, ImplicitALS, Popular, PLSA, LDA)
}
