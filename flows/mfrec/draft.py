"""What a run is about to publish."""

from dataclasses import dataclass

from mfcore.ranking.recommender import Recommender
from mfcore.warehouse.runs import Run
from mfrec.inputs import Inputs


@dataclass(frozen=True)
class Draft:
    run: Run
    inputs: Inputs
    training: Run  # The run that trained the model, which may be this one.
    trained: Recommender  # The model as that run left it.
    model: Recommender  # The same with today's ratings in it.
