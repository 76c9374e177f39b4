"""The scikit-learn estimator."""

from __future__ import annotations

import json
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _files, _inputs, _labels, _native, _notebook
from ._compute import Compute, Device, Listener, Precision, open_device, thread_count
from ._inputs import Data, PathLike
from ._results import Audited, Clusters, CrossValidated, HeatMaps, Scores, Verdicts
from ._search import Index, cluster
from ._sklearn import Estimator, NotFittedError
from .errors import UncalibratedError

Space: TypeAlias = Literal["discriminant", "features"]

# Parameters that are settings of the same name.
_SETTINGS = (
    "preset arch backbone fine_tune init img_size loss kl_power kl_cap optimizer epochs batch_size lr dropout augment"
)


class SiameseLDA(Estimator):
    """Learns a tiny descriptor in which classes are compact and linearly separable, and classifies with it.

    ``X`` is one of: a path or name that the command line takes, or a :class:`Source`; a sequence of image files, PIL
    images or image arrays of any sizes; an array of N×H×W, N×H×W×C or N×C×H×W; a matrix of N feature vectors.

    The parameters from ``preset`` to ``augment`` are the flags of ``siamlda train``. What is ``None`` is chosen from
    the data.

    Args:
        n_components: The numbers in a descriptor. The default is classes − 1, at most 64.
        good: The label that passes inspection. The model also rejects whatever is unlike its images, and ``fit`` then
            needs no ``y`` if all of them are good.
        time: A budget, such as ``"10m"``, or a number of seconds.
        settings: Any other key of a run's ``config.toml``, such as ``{"val_fraction": 0.2}``.
        random_state: The seed. ``None`` is the command line's default, so fits always repeat.
        precision: ``"auto"``, ``"f32"``, ``"bf16"`` or ``"int8"``.
        device: Where networks run: ``"cpu"``, or through PyTorch ``"cuda"`` or ``"mps"``. ``"auto"`` takes any GPU.
        n_jobs: Threads, which never change a result. The default is all cores, or ``OMP_NUM_THREADS``.
        verbose: Whether to show progress. The default is to do so in a terminal or a notebook.

    Attributes:
        classes_: The sorted labels, in the type that they were given in.
        n_components_: The numbers in a descriptor.
        n_features_in_: The columns of a feature matrix. A model of images has none.
        info_: What ``siamlda info --json`` prints.
        history_: After ``fit``, the rows of a run's ``history.csv``.
        metrics_: After ``fit``, the content of a run's ``metrics.json``.
    """

    # An estimator that version 0.1 pickled has none of these as its own.
    fine_tune: bool | None = None
    init: PathLike | None = None
    time: str | float | None = None
    good: object = None
    device: Device = "cpu"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        preset: str | None = None,
        arch: PathLike | None = None,
        backbone: PathLike | None = None,
        fine_tune: bool | None = None,
        init: PathLike | None = None,
        img_size: int | tuple[int, int] | str | None = None,
        loss: str | None = None,
        kl_power: float | None = None,
        kl_cap: float | None = None,
        optimizer: str | None = None,
        epochs: int | None = None,
        time: str | float | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        dropout: float | str | None = None,
        augment: str | Sequence[str] | None = None,
        good: object = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        precision: Precision = "auto",
        device: Device = "cpu",
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.preset = preset
        self.arch = arch
        self.backbone = backbone
        self.fine_tune = fine_tune
        self.init = init
        self.img_size = img_size
        self.loss = loss
        self.kl_power = kl_power
        self.kl_cap = kl_cap
        self.optimizer = optimizer
        self.epochs = epochs
        self.time = time
        self.batch_size = batch_size
        self.lr = lr
        self.dropout = dropout
        self.augment = augment
        self.good = good
        self.settings = settings
        self.random_state = random_state
        self.precision = precision
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Data,
        y: ArrayLike | None = None,
        *,
        validation: Data | None = None,
        groups: ArrayLike | None = None,
        skip_bad: bool = False,
    ) -> SiameseLDA:
        """Trains, fits the LDA, and calibrates on held-out samples.

        Args:
            X: The samples.
            y: Their labels, unless ``X`` is a path that has them. Such a path's splits are respected.
            validation: A path or ``(X, y)`` to calibrate on, so that no training sample is held out.
            groups: The plate, patient or camera of each sample. Each group stays on one side of the split.
            skip_bad: Leave out unreadable image files instead of failing.
        """
        compute = self._compute_for_training()
        if y is None and self.good is not None:
            data, label_type = _inputs.partly_labelled(X, y, compute, None), np.asarray(self.good).dtype
        else:
            data, label_type = _inputs.labelled(X, y, compute)
        self._train(_inputs.with_groups(data, groups), label_type, validation, skip_bad, compute)
        if self._model.takes_vectors() and (columns := _column_names(X)):
            self.feature_names_in_ = np.array(columns, object)
        return self

    def cross_validate(
        self,
        X: Data,
        y: ArrayLike | None = None,
        *,
        folds: int = 5,
        groups: ArrayLike | None = None,
        good: object = None,
        out: PathLike | None = None,
        force: bool = False,
        skip_bad: bool = False,
    ) -> CrossValidated:
        """Scores these parameters as ``siamlda cv`` does, and leaves the estimator as it is.

        The folds are stratified, and keep groups and repeated shots whole. With ``out`` it also writes the scores, the
        predictions and the report to that folder.
        """
        compute = self._compute_for_training()
        data, label_type = _inputs.labelled(X, y, compute)
        data = _inputs.with_groups(data, groups)
        metrics, rows = data.cross_validate(self._settings(), folds, _name(good), out, force, skip_bad, compute)
        paths, predicted, probability, fold = zip(*rows, strict=True)
        return CrossValidated(
            Scores(json.loads(metrics)),
            np.array(paths),
            _labels.typed(list(predicted), label_type),
            np.array(probability),
            np.array(fold, np.int64),
        )

    def audit(
        self,
        X: Data,
        y: ArrayLike | None = None,
        *,
        folds: int = 5,
        groups: ArrayLike | None = None,
        out: PathLike | None = None,
        force: bool = False,
        skip_bad: bool = False,
    ) -> Audited:
        """Ranks the samples by how likely their label is wrong, as ``siamlda audit`` does with these parameters.

        It leaves the estimator as it is. With ``out`` it also writes the list and the report to that folder.
        """
        compute = self._compute_for_training()
        data, label_type = _inputs.labelled(X, y, compute)
        data = _inputs.with_groups(data, groups)
        text, rows = data.audit(self._settings(), folds, out, force, skip_bad, compute)
        places, suggested, scores = zip(*rows, strict=True)
        indices = np.array(places, np.int64)
        summary = json.loads(text)
        return Audited(
            indices,
            np.array(data.names())[indices],
            _labels.typed(np.array(data.labels())[indices].tolist(), label_type),
            _labels.typed(suggested, label_type),
            np.array(scores),
            summary["likely_wrong"],
            summary["conflicting_copies"],
            summary["outliers"],
            Scores(summary["metrics"]),
        )

    def transform(self, X: Data, space: Space = "discriminant") -> NDArray[np.float32]:
        """The descriptor of each sample. The wider space, ``"features"``, suits classes that training did not see."""
        return self._embedder(space).embed(self._samples(X), self._compute())

    def fit_transform(self, X: Data, y: ArrayLike | None = None, **fit_params: Any) -> NDArray[np.float32]:
        return self.fit(X, y, **fit_params).transform(X)

    def predict(self, X: Data) -> NDArray[Any]:
        """The most probable label of each sample. An unknown sample gets one too."""
        classes = self._decisions(X).classes
        return self._labels[classes]

    def predict_proba(self, X: Data) -> NDArray[np.float64]:
        """The calibrated probabilities, with a column for each of ``classes_``."""
        in_model_order = self._fitted().probabilities(self._samples(X), self._compute())
        probabilities = in_model_order[:, np.argsort(self._labels)].astype(np.float64)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def score(self, X: Data, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. Of a path that has a test split, only that is scored."""
        data = self._to_score(X, y)
        predicted = np.array(self.info_["classes"], object)[self._model.decide(data, self._compute()).classes]
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(np.average(predicted == np.array(data.labels(), object), weights=weights))

    def evaluate(
        self,
        X: Data,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        good: object = None,
        retrieval: bool = True,
    ) -> Scores:
        """What ``siamlda eval --json`` prints, as a dictionary.

        Args:
            X: The samples.
            y: Their labels, unless ``X`` is a path that has them.
            groups: The plate, patient or camera of each sample. Intervals then resample the groups.
            good: The label that should pass, for the scores under ``"inspection"``.
            retrieval: Whether to measure retrieval, which takes the longest on many samples.
        """
        data = _inputs.with_groups(self._labelled(X, y)[0], groups).preferring(["test"])
        model = self._with_good(good)
        embedder = _native.Embedder.from_model(model, json.loads(model.info())["embedding_space"])
        return Scores(json.loads(embedder.evaluate(data, retrieval, self._compute())))

    def unknown_score(self, X: Data) -> NDArray[np.float32]:
        """The distance from each sample to the nearest class, in within-class standard deviations.

        After training with a good class, it is the distance from the good parts, where a usual one has 1.
        """
        return np.array(self._decisions(X).unknown_scores, np.float32)

    def is_unknown(self, X: Data) -> NDArray[np.bool_]:
        """Whether each sample belongs to no class, at the model's false-reject rate."""
        flags = self._decisions(X).is_unknown
        if None in flags:
            raise UncalibratedError("the model has no threshold for unknowns; call calibrate with a false_reject_rate")
        return np.array(flags, bool)

    def passed(self, X: Data) -> NDArray[np.bool_]:
        """Whether each sample passes inspection. An unknown sample does not."""
        flags = self._decisions(X).passed
        if None in flags:
            raise UncalibratedError("the model has no good class; call calibrate with `good=`")
        return np.array(flags, bool)

    def explain(self, X: Data, label: object = None, *, unknown: bool = False, passes: int | None = None) -> HeatMaps:
        """A heat map for each image: an array of its height × width, which holds each pixel's share of the evidence.

        Args:
            X: The images.
            label: The class whose evidence is mapped. The default is the model's own answer for each image.
            unknown: Map what makes each image unknown.
            passes: Runs of the model for each image. More give a finer map.
        """
        if unknown and label is not None:
            raise ValueError("give a label or `unknown=True`, not both")
        data = self._samples(X)
        rows = _native.explain(self._model, data, _name(label), unknown, passes, self._compute())
        maps, classes, overlays = zip(*rows, strict=True)
        labels = [None if place is None else self._labels[place].item() for place in classes]
        return HeatMaps(maps, labels, data.names(), [overlay for overlay in overlays if overlay])

    def cluster(self, X: Data, n_clusters: int | None = None, *, space: Space = "features") -> Clusters:
        """Groups of similar samples, whatever their classes. By default their number is chosen."""
        return cluster(self._embedder(space), self._samples(X), n_clusters, self._compute())

    def verify(self, a: Data, b: Data) -> Verdicts:
        """Compares each sample of ``a`` with the one at its place in ``b``, or a single one with all the others.

        The files of two folders are paired by name.
        """
        by_name = _inputs.is_folder(a) and _inputs.is_folder(b)
        sides = self._samples(a), self._samples(b)
        distance, probability, same = self._model.verify(*sides, by_name, self._compute())
        return Verdicts(
            np.array(distance, np.float32),
            None if probability is None else np.array(probability, np.float32),
            None if same is None else np.array(same, bool),
        )

    def index(self, X: Data, y: ArrayLike | None = None, *, space: Space | None = None) -> Index:
        """An index of these samples, to search in the space that the model chose. It keeps a copy of the model."""
        return Index(_native.Index.empty(self._embedder(space)), self._compute()).add(X, y)

    def enroll(self, X: Data, y: ArrayLike | None = None, *, replace: bool = False, add: bool = False) -> SiameseLDA:
        """Adds classes without training. Calibrate afterwards.

        With ``replace`` the old classes are dropped. With ``add``, samples of a class that the model knows join it.
        """
        if replace and add:
            raise ValueError("`replace=True` leaves no class to add to; give one of `replace` and `add`")
        data, label_type = self._labelled(X, y)
        model = self._model.enroll(data, replace, add, self._compute())
        if not replace:
            both = (self.classes_.dtype, label_type)
            label_type = np.result_type(*both) if all(part.kind in "iuf" for part in both) else both[0]
        return self._adopt(model, label_type)

    def remove_classes(self, labels: ArrayLike) -> SiameseLDA:
        """Forgets classes. Calibrate afterwards."""
        model = self._fitted().remove_classes(_labels.names(_labels.checked(np.atleast_1d(labels))))
        return self._adopt(model, self.classes_.dtype)

    def calibrate(
        self,
        X: Data,
        y: ArrayLike | None = None,
        *,
        false_reject_rate: float | None = None,
        false_accept_rate: float | None = None,
        good: object = None,
        escape_rate: float | None = None,
        groups: ArrayLike | None = None,
    ) -> SiameseLDA:
        """Fits the probabilities and the thresholds to samples that the model has not seen.

        A rate that is not given stays as it is: at first 0.05 for false rejects, and 0.01 for false accepts. A path's
        test split is kept for scoring. With a ``good`` label, :meth:`passed` then lets the share ``escape_rate`` of
        the other samples through.
        """
        data = _inputs.with_groups(self._labelled(X, y)[0], groups).preferring(["val", "train"])
        rates = false_reject_rate, false_accept_rate, escape_rate
        model = self._with_good(good).calibrate(data, *rates, self._compute())
        return self._adopt(model, self.classes_.dtype)

    def report(
        self, path: PathLike, X: Data, y: ArrayLike | None = None, *, training: Data | None = None, force: bool = False
    ) -> None:
        """Writes the HTML report. Samples without labels are sorted by predicted class.

        With ``training``, a path or ``(X, y)``, errors are shown beside their neighbours.
        """
        _files.check_free(path, force)
        compute = self._compute()
        data = _inputs.partly_labelled(X, y, compute, self._features_for(X)).preferring(["test"])
        trained_on = _inputs.path_or_pair(training, compute)
        self._model.save_report(path, data, trained_on and trained_on.preferring(["train"]), force, compute)

    def export(
        self, path: PathLike, *, img_size: int | tuple[int, int] | str | None = None, force: bool = False
    ) -> None:
        """Writes the model as ONNX, for images of ``img_size`` if the camera's differ from the training images."""
        _files.check_free(path, force)
        self._fitted().save_onnx(path, None if img_size is None else _inputs.as_flag(img_size), force)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes the model file that the command line reads. Unlike a pickle, it can run no code."""
        model = self._fitted().with_label_type(_labels.type_name(self.classes_.dtype))
        _native.write_file(path, model.to_bytes(), force)

    @classmethod
    def load(cls, path: PathLike) -> SiameseLDA:
        """Reads a model file or a run folder. The labels of a model that the command trained are text."""
        model = _native.Model.load(path)
        return cls()._adopt(model, np.dtype(json.loads(model.info())["label_type"] or "U"))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The names of a descriptor's numbers."""
        self._fitted()
        return np.array([f"siameselda{axis}" for axis in range(self.n_components_)], object)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        if not hasattr(self, "_model"):
            return _notebook.unfitted(repr(self))
        return _notebook.model(repr(self), self.info_, getattr(self, "history_", []), getattr(self, "metrics_", {}))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A notebook prefers this to ``_repr_html_``, and scikit-learn's would show only the parameters."""
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _train(
        self,
        data: _native.Dataset,
        label_type: np.dtype[Any],
        validation: Data | None,
        skip_bad: bool,
        compute: Compute,
    ) -> None:
        training = _native.Training(data, _inputs.path_or_pair(validation, compute), None, self._settings(), skip_bad)
        model, metrics, history = training.run(compute)
        for stale in ("n_features_in_", "feature_names_in_"):
            vars(self).pop(stale, None)
        self.metrics_: dict[str, Any] = json.loads(metrics)
        for split in ("validation", "test"):
            self.metrics_[split] = self.metrics_[split] and Scores(self.metrics_[split])
        self.history_: list[dict[str, Any]] = json.loads(history)
        self._adopt(model, label_type)

    def _adopt(self, model: _native.Model, label_type: np.dtype[Any]) -> SiameseLDA:
        self._model = model.with_label_type(_labels.type_name(label_type))
        self.info_: dict[str, Any] = json.loads(self._model.info())
        # In the model's order, which need not be NumPy's.
        self._labels = _labels.typed(self.info_["classes"], label_type)
        self.classes_ = np.sort(self._labels)
        self.n_components_: int = self.info_["dim"]
        if model.takes_vectors():
            self.n_features_in_: int = self.info_["input"][2]
        return self

    def _fitted(self) -> _native.Model:
        if not hasattr(self, "_model"):
            raise NotFittedError("this SiameseLDA is not fitted yet; call fit, or SiameseLDA.load")
        return self._model

    def _embedder(self, space: Space | None) -> _native.Embedder:
        return _native.Embedder.from_model(self._fitted(), space)

    def _with_good(self, label: object) -> _native.Model:
        name = _name(label)
        return self._fitted() if name is None else self._fitted().with_good_class(name)

    def _compute(self) -> Compute:
        threads = thread_count(self.n_jobs)
        return Compute(threads, self.precision, Listener(self.verbose), open_device(self.device, self.precision))

    def _compute_for_training(self) -> Compute:
        compute = self._compute()
        if self.device != "cpu":
            compute.listener.note(f"device: {'cpu' if compute.device is None else compute.device.name}")
        return compute

    def _features_for(self, X: Data) -> int | None:
        """The columns that a matrix must have. A data frame must also name them as in training."""
        self._fitted()
        given, known = _column_names(X), list(getattr(self, "feature_names_in_", []))
        if given and known and given != known:
            raise ValueError(f"X has the columns {given}, but the model was fitted on {known}; give the same order")
        return getattr(self, "n_features_in_", None)

    def _samples(self, X: Data) -> _native.Dataset:
        return _inputs.dataset(X, self._compute(), self._features_for(X))

    def _labelled(self, X: Data, y: ArrayLike | None) -> tuple[_native.Dataset, np.dtype[Any]]:
        return _inputs.labelled(X, y, self._compute(), self._features_for(X))

    def _to_score(self, X: Data, y: ArrayLike | None) -> _native.Dataset:
        return self._labelled(X, y)[0].preferring(["test"])

    def _decisions(self, X: Data) -> _native.Decisions:
        return self._fitted().decide(self._samples(X), self._compute())

    def _settings(self) -> list[tuple[str, str]]:
        if self.time is not None and self.epochs is not None:
            raise ValueError("give the length once: as `epochs=` or as `time=`")
        named = {name: getattr(self, name) for name in _SETTINGS.split()}
        named.update(dim=self.n_components, seed=_seed(self.random_state), good=_name(self.good))
        named.update(time=f"{self.time}s" if isinstance(self.time, numbers.Real) else self.time)
        pairs = [*(self.settings or {}).items(), *named.items()]
        return [(key, _inputs.as_flag(value)) for key, value in pairs if value is not None]


def _name(label: Any) -> str | None:
    """A label as the library knows it."""
    return None if label is None else _labels.names(_labels.checked([label]))[0]


def _seed(random_state: object) -> int | None:
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    if random_state is None or isinstance(random_state, numbers.Integral):
        return None if random_state is None else int(random_state)
    raise ValueError(f"random_state must be an integer or a NumPy generator, not {random_state!r}")


def _column_names(X: Data) -> list[str]:
    columns = list(getattr(X, "columns", []))
    return columns if all(isinstance(name, str) for name in columns) else []
