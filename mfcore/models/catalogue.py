"""Every trainer, by the name that settings use."""

from mfcore.models.als import ALS
from mfcore.models.baseline import Baseline
from mfcore.models.bayesian_als import BayesianALS
from mfcore.models.funk_svd import FunkSVD
from mfcore.models.interest import InterestTrainer
from mfcore.models.iterative_svd import IterativeSVD
from mfcore.models.orthogonal import Orthogonal
from mfcore.models.scorers.content import Content
from mfcore.models.scorers.cooccurrence import Cooccurrence
from mfcore.models.scorers.ease import EASE
from mfcore.models.scorers.implicit_als import ImplicitALS
from mfcore.models.scorers.lda import LDA
from mfcore.models.scorers.local_ease import LocalEASE
from mfcore.models.scorers.next_item import NextItem
from mfcore.models.scorers.plsa import PLSA
from mfcore.models.scorers.popular import Popular
from mfcore.models.scorers.repeats import Repeats
from mfcore.models.scorers.sequence_knn import SequenceKNN
from mfcore.models.scorers.transitions import Transitions
from mfcore.models.scorers.user_knn import UserKNN
from mfcore.models.svd import SVD
from mfcore.models.svdpp import SVDpp
from mfcore.models.time_svdpp import TimeSVDpp
from mfcore.models.trainer import RatingTrainer

RATING_TRAINERS: dict[str, type[RatingTrainer]] = {
    trainer.name: trainer
    for trainer in (FunkSVD, ALS, BayesianALS, Baseline, SVD, IterativeSVD, Orthogonal, SVDpp, TimeSVDpp)
}
INTEREST_TRAINERS: dict[str, type[InterestTrainer]] = {
    trainer.name: trainer
    for trainer in (
        NextItem,
        EASE,
        LocalEASE,
        ImplicitALS,
        Cooccurrence,
        UserKNN,
        Transitions,
        SequenceKNN,
        Content,
        Repeats,
        Popular,
        PLSA,
        LDA,
    )
}
