"""Each figure of the reports, defined once."""

TERMS = {
    "pick": "An item that a user bought, played or viewed or, where there are ratings, rated above the average. "
    "Only users with a history and a later pick are judged.",
    "hit rate": "The share of the users whose list held at least one of their picks.",
    "NDCG": "From 0 to 1: how many of a user's picks their list held, and how high up. It decides each verdict. "
    "It depends on the data and on the length of the list, so compare it only with its floor.",
    "floor": "A list that needs no model: all-time bestsellers (most_popular), recent bestsellers (recent_popular) or, "
    "where lists may repeat them, each user's own past picks (own_history). Verdicts go by the best floor.",
    "verdict": "Better or worse if the gap to the floor is more than twice its standard error, and otherwise level.",
    "scorer": "One source of signals, such as what similar users picked. The ranker combines them into one order. "
    "The scorer named popular gives the ranker each item's sales and trend, and is not a floor.",
    "recall": "The share of a user's picks that their list held.",
    "precision": "The share of a list that its user picked.",
    "coverage": "The share of all items that are in at least one judged list.",
    "disliked": "Of the listed items that users went on to rate, the share that they rated below the average.",
    "repeats": "The share of the listed items that their user already had.",
    "RMSE": "The typical error of a predicted rating, in points of the rating scale. Large errors count more.",
    "MAE": "The mean error of a predicted rating.",
    "behind by": "A model's RMSE less the winner's, and after ± the standard error of that gap.",
}
OF_COMPARISONS = ("pick", "hit rate", "NDCG", "floor", "verdict")
