"""The peers, behind one shape: arrays of (users, items, ratings) in, a function of (users, items) out."""

import libmf
import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

THREADS = 2


def matrix(train):
    return scipy.sparse.coo_matrix((train[2], train[:2]))


def fit_libmf(train, library, factors, epochs, regularization):
    p, q = libmf.train(library, *train, factors, epochs, regularization, THREADS)

    def predict(users, items):
        return np.nan_to_num(np.einsum("ij,ij->i", p[users], q[items]), nan=train[2].mean())

    predict.factors = p, q
    return predict


def fit_cmfrec(train, **settings):
    import cmfrec

    fixed = {"use_cg": True, "finalize_chol": False, "use_float": True, "precompute_for_predictions": False}
    with threadpool_limits(1, "blas"):  # It has threads of its own.
        model = cmfrec.CMF(nthreads=THREADS, verbose=False, **fixed | settings).fit(matrix(train))

    def predict(users, items):
        # A row of zeros stands for unknown ids.
        p, q, user_bias, item_bias = (
            np.concatenate([array, np.zeros_like(array[:1])])
            for array in (model.A_, model.B_, model.user_bias_, model.item_bias_)
        )
        return model.glob_mean_ + user_bias[users] + item_bias[items] + np.einsum("ij,ij->i", p[users], q[items])

    predict.factors = np.c_[model.A_, np.ones(len(model.A_))], np.c_[model.B_, model.item_bias_]
    return predict


def fit_surprise(train, name):
    import pandas
    import surprise

    reader = surprise.Reader(rating_scale=(train[2].min(), train[2].max()))
    data = surprise.Dataset.load_from_df(pandas.DataFrame(dict(enumerate(train))), reader)
    model = getattr(surprise, name)(random_state=0).fit(data.build_full_trainset())
    return lambda users, items: np.array([model.predict(*pair).est for pair in zip(users, items, strict=True)])


def fit_myfm(train):
    """Bayesian SVD++ on both sides: rank 24, 150 sweeps."""
    import myfm

    rated = scipy.sparse.csr_matrix((np.ones(len(train[0])), train[:2]), (train[0].max() + 2, train[1].max() + 2))
    features = [
        scipy.sparse.hstack(
            [scipy.sparse.eye(side.shape[0]), side.multiply(side.sum(axis=1).A.clip(1) ** -0.5)]
        ).tocsr()
        for side in (rated, rated.T)
    ]

    def blocks(*ids):
        return [myfm.RelationBlock(rows, table) for rows, table in zip(ids, features, strict=True)]

    model = myfm.MyFMRegressor(rank=24, random_seed=0)
    groups = [*rated.shape, *rated.shape[::-1]]
    model.fit(None, train[2], X_rel=blocks(*train[:2]), n_iter=150, n_kept_samples=140, group_shapes=groups)
    return lambda users, items: model.predict(None, X_rel=blocks(users, items))


def implicit_lists(seen, given=None, **settings):
    """The top 10 unseen items of each user, by implicit's ALS or by the given factors."""
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(num_threads=THREADS, random_state=0, **settings)
        if given:
            model.user_factors, model.item_factors = (np.nan_to_num(side).astype(np.float32) for side in given)
        else:
            model.fit(seen, show_progress=False)
        return model.recommend(np.arange(seen.shape[0]), seen, N=10)[0]
