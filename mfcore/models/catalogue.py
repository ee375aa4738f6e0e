"""Every trainer, by the name that settings use."""

from mfcore.models.als import ALS
from mfcore.models.baseline import Baseline
from mfcore.models.bayesian_als import BayesianALS
from mfcore.models.ease import EASE
from mfcore.models.funk_svd import FunkSVD
from mfcore.models.implicit_als import ImplicitALS
from mfcore.models.interest import InterestTrainer, Popular
from mfcore.models.trainer import RatingTrainer

RATING_TRAINERS: dict[str, type[RatingTrainer]] = {
    trainer.name: trainer for trainer in (FunkSVD, ALS, BayesianALS, Baseline)
}
INTEREST_TRAINERS: dict[str, type[InterestTrainer]] = {
    trainer.name: trainer for trainer in (EASE, ImplicitALS, Popular)
}
