"""LIBMF through its C interface, from a shared library built elsewhere."""

import ctypes
from ctypes import POINTER, c_bool, c_float, c_int, c_longlong, c_void_p

import numpy as np


class _Problem(ctypes.Structure):
    _fields_ = (("users", c_int), ("items", c_int), ("count", c_longlong), ("entries", c_void_p))


class _Settings(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("loss", "factors", "threads", "bins", "epochs")),
        *((name, c_float) for name in ("user_l1", "user_l2", "item_l1", "item_l2", "rate", "alpha", "c")),
        *((name, c_bool) for name in ("nonnegative", "quiet", "copy")),
    )


class _Model(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("loss", "users", "items", "factors")),
        *(("mean", c_float), ("p", POINTER(c_float)), ("q", POINTER(c_float))),
    )


def train(library, users, items, ratings, factors, epochs, regularization, threads):
    """Returns user and item factors. Rows with no ratings are NaN."""
    libmf = ctypes.CDLL(str(library))
    libmf.mf_get_default_param.restype, libmf.mf_train.restype = _Settings, POINTER(_Model)
    entries = np.empty(len(ratings), [("user", "i4"), ("item", "i4"), ("rating", "f4")])
    entries["user"], entries["item"], entries["rating"] = users, items, ratings
    problem = _Problem(users.max() + 1, items.max() + 1, len(entries), entries.ctypes.data)
    settings = libmf.mf_get_default_param()
    settings.factors, settings.epochs, settings.threads = factors, epochs, threads
    settings.user_l2 = settings.item_l2 = regularization
    settings.quiet, settings.copy = True, False
    model = libmf.mf_train(ctypes.byref(problem), settings).contents
    return (
        np.ctypeslib.as_array(model.p, (model.users, model.factors)),
        np.ctypeslib.as_array(model.q, (model.items, model.factors)),
    )
