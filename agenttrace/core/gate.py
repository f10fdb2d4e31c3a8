"""Decides whether a request may leave, and reserves its worst case if so.

`admit` is a generator that yields whatever takes time or I/O, so one piece of logic serves
threads and event loops alike. Waiting calls poll, which lets a stop, a cancellation, a timeout
and another process's settlement all end a wait in the same way.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import count
from threading import RLock
from typing import Any, NamedTuple, TypeAlias

from agenttrace.core import tokens
from agenttrace.core.budget import Allowance, Pool
from agenttrace.core.history import Entry, History
from agenttrace.core.iteration import Attempt, Iteration
from agenttrace.core.money import Money, show_usd
from agenttrace.core.policy import Policy
from agenttrace.core.records import Finding, Limit
from agenttrace.core.run import Run
from agenttrace.core.shared import Account, Grant
from agenttrace.core.stops import BudgetExceeded, RunawayDetected, RunStopped, Stop, figures
from agenttrace.core.wire import Json, Request
from agenttrace.core.worst_case import Need, WorstCase, worst_case

WRAP_UP = (
    "The budget for this task is used up, so no more tools can be called. "
    "Give your best final answer now, and say what is left undone."
)
WARN_AT = 0.8
_ANSWER_TOKENS = 1024  # kept for a wrap-up
_ROOMY_OUTPUT = 4096  # While this much fits, a loose bound on the input does no harm.
_OTHER_TOKENIZER = 1.5
_LARGEST_WINDOW = 1_000_000
_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.003, 0.2


class Sleep(NamedTuple):
    seconds: float


class Count(NamedTuple):
    """Asks for a tight bound on the prompt's tokens, or None if there is no way to tell."""

    body: Json
    reported: int
    unreported: Sequence[Entry]
    loose: int


class Reserve(NamedTuple):
    """Asks for the shared store's `Grant`, or for the `ConnectionError` that it raised."""

    id: str
    accounts: Sequence[Account]
    most: Money
    least: Money


Effect: TypeAlias = Sleep | Count | Reserve
Admission: TypeAlias = Generator[Effect, Any, None]
Report: TypeAlias = Callable[[Run, Finding, bool, float], None]  # whether to alert, and when


class Fit(NamedTuple):
    """The most output that a run's own budgets can pay for, and the one that decides it."""

    output: int
    owner: Run | None = None
    limit: Limit = "usd"
    pool: Pool | None = None


class Gate:
    def __init__(self, policy: Policy, lock: RLock, report: Report) -> None:
        self.policy = policy
        self._lock = lock
        self._report = report
        self._tickets = count()

    def begin(self, iteration: Iteration, now: float) -> None:
        """Number the iteration, unless its run is stopped or out of iterations or time."""
        run = iteration.run
        with self._lock:
            self._refuse_if_stopped(iteration)
            if iteration.runaway:
                stop = Stop(RunawayDetected, f"{run} was stopped. {iteration.runaway}")
                raise self.halt(iteration, run, stop)
            for owner, allowance in _allowances(run):
                budget, elapsed = allowance.budget, now - allowance.started_at
                if budget.iterations is not None and allowance.iterations >= budget.iterations:
                    stop = _reached(owner, "iterations", allowance.iterations, budget.iterations)
                    raise self.halt(iteration, owner, stop)
                if budget.seconds is not None and elapsed >= budget.seconds:
                    stop = _reached(owner, "seconds", elapsed, budget.seconds)
                    raise self.halt(iteration, owner, stop)
            self.number(iteration)

    def number(self, iteration: Iteration) -> None:
        iteration.run.numbered += 1
        iteration.number = iteration.run.numbered
        _count(iteration.run, 1)

    def withdraw(self, iteration: Iteration) -> None:
        """Take back the number of an iteration that sent nothing."""
        run = iteration.run
        _count(run, -1)
        if run.numbered == iteration.number:
            run.numbered -= 1

    def admit(self, attempt: Attempt, clock: Callable[[], float]) -> Admission:
        """Reserve for `attempt`, and edit its body to fit. Whatever is held is on `attempt`."""
        iteration = attempt.iteration
        with self._lock:
            self._refuse_if_stopped(iteration)
        if (allowances := _allowances(iteration.run)) or self._shares():
            case = yield from self._assess(attempt, allowances, clock())
            output = yield from self._reserve(attempt, allowances, case, clock)
            output = yield from self._reserve_shared(attempt, case, output, clock)
            attempt.held_output, attempt.output_rate = output, case.money.rate
            if output < case.most_output:
                attempt.body = iteration.dialect.limit_output(attempt.body, output)
            if not iteration.attempts:
                self._wrap_up(iteration, allowances, case, clock())
        if iteration.wraps_up:
            attempt.body = iteration.dialect.forbid_tools(attempt.body)
        if iteration.note:
            attempt.body = iteration.dialect.tell(attempt.body, iteration.note)

    def admit_batch(
        self, attempt: Attempt, requests: Sequence[Request], clock: Callable[[], float]
    ) -> Admission:
        """Reserve the whole worst case of requests that can be neither edited nor followed."""
        iteration = attempt.iteration
        with self._lock:
            self._refuse_if_stopped(iteration)
        money = size = 0
        for request in requests:
            history = History(iteration.dialect)
            history.advance(request, None)
            prompt = self._cap(history.bound, request)
            one = worst_case(self.policy.prices, request, prompt, history.cache_seconds, clock())
            money += one.money.at(one.most_output)
            size += one.tokens.at(one.most_output)
        case = WorstCase(Need(money, 0), Need(size, 0), 0, 0, 0, 0, "")
        yield from self._reserve(attempt, _allowances(iteration.run), case, clock)
        yield from self._reserve_shared(attempt, case, 0, clock)

    def settle(self, attempt: Attempt, money: Money, size: int, now: float) -> None:
        """Replace the attempt's reservation with what it cost. The caller holds the lock."""
        for owner, allowance in _allowances(attempt.iteration.run):
            allowance.hold(-attempt.held, -attempt.held_tokens)
            allowance.spend(money, size)
            allowance.peak_context = max(allowance.peak_context, attempt.context_tokens)
            for limit, (used, allowed) in allowance.used(now).items():
                if used >= WARN_AT * allowed > 0 and limit not in allowance.warned:
                    allowance.warned.add(limit)
                    self._warn(attempt.iteration, owner, "its budget", limit, used, allowed)
        attempt.held = attempt.held_tokens = 0

    def halt(self, iteration: Iteration, owner: Run, stop: Stop, alert: bool = True) -> RunStopped:
        """Stop every run from the iteration's own up to `owner`, and give the exception."""
        if not owner.stopped and stop.kind is BudgetExceeded:
            number = iteration.number or iteration.run.numbered + 1
            finding = Finding("budget_exceeded", number, stop.message, pattern=stop.limit)
            self._report(owner, finding, alert, iteration.started_at)
        for run in iteration.run.lineage():
            run.stopped = run.stopped or stop
            if run is owner:
                break
        return stop.kind(stop, owner, iteration.conversation.history.messages)

    def _refuse_if_stopped(self, iteration: Iteration) -> None:
        for run in iteration.run.lineage():
            if run.stopped and run.stopped is not iteration.wraps_up:
                raise self.halt(iteration, run, run.stopped)

    def _shares(self) -> bool:
        return bool(self.policy.shared_budgets or self.policy.command_account)

    def _assess(
        self, attempt: Attempt, allowances: list[tuple[Run, Allowance]], now: float
    ) -> Generator[Effect, Any, WorstCase]:
        """Find the worst case, tightening it near a limit, and hold the context to its limit."""
        iteration, request = attempt.iteration, attempt.request
        history, prices = iteration.conversation.history, self.policy.prices
        bound, likely = history.bound, history.estimate
        if history.reported and request.model != history.reported_model:
            bound += int(history.reported * (_OTHER_TOKENIZER - 1))
        if attempt.body is not iteration.body:
            bound += history.excess(request)
        bound = self._cap(bound, request)
        notes = tokens.bound_text(iteration.note) if iteration.note else 0
        contexts = []
        for owner, allowance in allowances:
            if allowance.budget.wrap_up:
                notes += _WRAP_UP_TOKENS
            if allowance.budget.context_tokens is not None:
                contexts.append((allowance.budget.context_tokens, owner))
        context, owner = min(contexts, key=lambda pair: pair[0], default=(bound, iteration.run))

        case = worst_case(prices, request, bound + notes, history.cache_seconds, now)
        if history.reported <= context < bound or self._is_loose(iteration, case, bound - likely):
            counted = yield Count(attempt.body, history.reported, history.unreported, bound)
            if counted is not None:
                bound = likely = min(bound, counted)
                case = worst_case(prices, request, bound + notes, history.cache_seconds, now)
        if contexts and likely > context:
            stop = _reached(owner, "context_tokens", likely, context, "the next call needs")
            with self._lock:
                raise self.halt(iteration, owner, stop)
        return case

    def _cap(self, bound: int, request: Request) -> int:
        """A prompt of unknown size still has to fit the model's window."""
        if bound < tokens.UNBOUNDED:
            return bound
        return self.policy.prices.window(request.model, request.terms) or _LARGEST_WINDOW

    def _is_loose(self, iteration: Iteration, case: WorstCase, slack: int) -> bool:
        """Whether the gap between the bound and the likely size keeps much of a budget idle."""
        limits = [budget.limit for budget in self.policy.shared_budgets]
        if self.policy.command_account:
            limits.append(self.policy.command_account.limit)
        if limits and slack * case.input_rate * 10 > min(limits):
            return True
        fit = _fit(_allowances(iteration.run), case)
        if not fit.pool or fit.output >= min(case.most_output, _ROOMY_OUTPUT):
            return False
        return slack * (case.input_rate if fit.limit == "usd" else 1) * 20 > fit.pool.limit

    def _reserve(
        self,
        attempt: Attempt,
        allowances: list[tuple[Run, Allowance]],
        case: WorstCase,
        clock: Callable[[], float],
    ) -> Generator[Effect, Any, int]:
        """Hold room in the runs' own budgets, in order of arrival. Returns the output allowed."""
        iteration = attempt.iteration
        ticket = next(self._tickets)
        waiting_since, seen = None, None
        try:
            while True:
                with self._lock:
                    self._refuse_if_stopped(iteration)
                    fit = _fit(allowances, case)
                    if fit.owner and fit.pool:
                        stop = _short(fit.owner, fit.limit, fit.pool.spent, fit.pool.limit, case)
                        if fit.output < case.least_output:
                            raise self.halt(iteration, fit.owner, stop)
                    money, size = case.money.at(fit.output), case.tokens.at(fit.output)
                    blocked = _blocked(allowances, ticket, money, size)
                    if not blocked:
                        for _, allowance in allowances:
                            allowance.hold(money, size)
                        attempt.held, attempt.held_tokens = money, size
                        attempt.lowered = (fit.owner, stop) if fit.owner else None
                        return fit.output
                    owner, allowance = blocked
                    allowance.line[ticket] = None
                    first = min(allowance.line)
                    pool = allowance.money or allowance.tokens
                    assert pool
                if waiting_since is None:
                    self._report_wait(iteration, owner, case)
                if waiting_since is None or seen != (first, pool.spent):
                    waiting_since, seen = clock(), (first, pool.spent)
                limit: Limit = "usd" if allowance.money else "tokens"
                self._limit_wait(iteration, waiting_since, clock(), limit, pool.spent, pool.limit)
                yield Sleep(min(_POLL_SECONDS * (1 + ticket - first), _SLOWEST_POLL_SECONDS))
        finally:
            if waiting_since is not None:
                with self._lock:
                    for _, allowance in allowances:
                        allowance.line.pop(ticket, None)

    def _reserve_shared(
        self, attempt: Attempt, case: WorstCase, output: int, clock: Callable[[], float]
    ) -> Generator[Effect, Any, int]:
        if not self._shares():
            return output
        iteration, policy = attempt.iteration, self.policy
        run = iteration.run
        accounts = [budget.account(run.tags, clock()) for budget in policy.shared_budgets]
        if policy.command_account:
            accounts.append(policy.command_account)
        ask = Reserve(attempt.id, accounts, case.money.at(output), case.money.at(case.least_output))
        attempt.shared = True
        waiting_since, spent = None, None
        while True:
            grant: Grant | ConnectionError = yield ask
            if isinstance(grant, ConnectionError):
                if not policy.command_account and all(b.fail_open for b in policy.shared_budgets):
                    return output
                message = f"{run} cannot call the model under {accounts[0]}: {grant}"
                stop = Stop(BudgetExceeded, message, "shared", 0, accounts[0].limit)
                raise BudgetExceeded(stop, run, iteration.conversation.history.messages)
            if grant.state != "wait":
                break
            if waiting_since is None:
                self._report_wait(iteration, run, case)
            if waiting_since is None or spent != grant.spent:
                waiting_since, spent = clock(), grant.spent
            now = clock()
            self._limit_wait(iteration, waiting_since, now, "shared", spent, grant.account.limit)
            yield Sleep(min(4 * _POLL_SECONDS + (now - waiting_since) / 20, _SLOWEST_POLL_SECONDS))
        account = grant.account
        if grant.state == "granted" and grant.news:
            self._warn(iteration, run, str(account), "shared", grant.spent, account.limit)
        if grant.state == "granted" and grant.amount >= ask.most:
            attempt.held_shared = grant.amount
            return output
        stop = _short(run, "shared", grant.spent, account.limit, case, str(account))
        if grant.state == "refused":
            with self._lock:
                raise self.halt(iteration, run, stop, alert=grant.news)
        attempt.lowered, attempt.held_shared = (run, stop), grant.amount
        return case.money.output_within(grant.amount, output)

    def _limit_wait(
        self, iteration: Iteration, since: float, now: float, limit: Limit, used: int, allowed: int
    ) -> None:
        run = iteration.run
        with self._lock:
            self._refuse_if_stopped(iteration)
            for owner, allowance in _allowances(run):
                seconds, elapsed = allowance.budget.seconds, now - allowance.started_at
                if seconds is not None and elapsed >= seconds:
                    raise self.halt(iteration, owner, _reached(owner, "seconds", elapsed, seconds))
        if now - since >= self.policy.budget_wait_seconds:
            message = (
                f"{run} waited {now - since:.0f} s for calls in flight to free its budget "
                f"({figures(limit, used, allowed)} spent). Close open streams, or lower max_tokens."
            )
            stop = Stop(BudgetExceeded, message, limit, used, allowed)
            raise BudgetExceeded(stop, run, iteration.conversation.history.messages)

    def _wrap_up(
        self,
        iteration: Iteration,
        allowances: list[tuple[Run, Allowance]],
        case: WorstCase,
        now: float,
    ) -> None:
        """Make this call the last if another after it is unlikely to fit."""
        history = iteration.conversation.history
        if iteration.compacts or not (history.preamble.tools or history.reported):
            return
        growth = history.estimate - history.reported if history.reported else 0
        answer = min(case.most_output, _ANSWER_TOKENS)
        for owner, allowance in allowances:
            if not allowance.budget.wrap_up:
                continue
            added = case.prompt - history.reported + answer
            ahead = {
                "usd": 2 * case.money.at(answer) + added * case.input_rate,
                "tokens": 2 * case.tokens.at(answer) + added,
                "iterations": 1,
                "seconds": 2 * (now - allowance.started_at) / allowance.iterations,
                "context_tokens": history.estimate + 2 * growth - allowance.peak_context,
            }
            for limit, (used, allowed) in allowance.used(now).items():
                if used + ahead[limit] > allowed:
                    stop = _reached(owner, limit, used, allowed, "it wrapped up at")
                    iteration.wraps_up, iteration.note = stop, WRAP_UP
                    with self._lock:
                        self.halt(iteration, owner, stop)
                    return

    def _warn(
        self, iteration: Iteration, run: Run, budget: str, limit: Limit, used: float, allowed: float
    ) -> None:
        message = (
            f"{run} is near the end of {budget}: {figures(limit, used, allowed)}. "
            "Raise the limit if the work needs more."
        )
        finding = Finding("budget_warning", iteration.number, message, pattern=limit)
        self._report(run, finding, True, iteration.started_at)

    def _report_wait(self, iteration: Iteration, owner: Run, case: WorstCase) -> None:
        message = (
            f"Calls waited for others in flight, because each reserves its worst case: "
            f"{show_usd(case.money.at(case.most_output))} with max_tokens={case.most_output}. "
            "Lower max_tokens to run more of them at once."
        )
        finding = Finding("budget_wait", iteration.number, message)
        self._report(owner, finding, False, iteration.started_at)


_WRAP_UP_TOKENS = len(WRAP_UP) + 16


def _allowances(run: Run) -> list[tuple[Run, Allowance]]:
    return [(owner, owner.allowance) for owner in run.lineage() if owner.allowance]


def _count(run: Run, step: int) -> None:
    for owner in run.lineage():
        owner.count += step
        if owner.allowance:
            owner.allowance.iterations += step


def _fit(allowances: list[tuple[Run, Allowance]], case: WorstCase) -> Fit:
    fit = Fit(case.most_output)
    for owner, allowance in allowances:
        pools: tuple[tuple[Limit, Pool | None, Need], ...] = (
            ("usd", allowance.money, case.money),
            ("tokens", allowance.tokens, case.tokens),
        )
        for limit, pool, need in pools:
            if (
                pool
                and (most := need.output_within(pool.limit - pool.spent, fit.output)) < fit.output
            ):
                fit = Fit(most, owner, limit, pool)
    return fit


def _blocked(
    allowances: list[tuple[Run, Allowance]], ticket: int, money: Money, size: int
) -> tuple[Run, Allowance] | None:
    """The first budget where an earlier call is waiting, or calls in flight hold the room."""
    for owner, allowance in allowances:
        if allowance.line and min(allowance.line) < ticket:
            return owner, allowance
        for pool, amount in (allowance.money, money), (allowance.tokens, size):
            if pool and pool.spent + pool.held + amount > pool.limit:
                return owner, allowance
    return None


def _reached(run: Run, limit: Limit, used: float, allowed: float, how: str = "it used") -> Stop:
    message = f"{run} reached its {limit} limit: {how} {figures(limit, used, allowed)}."
    return Stop(BudgetExceeded, message, limit, used, allowed)


def _short(
    run: Run, limit: Limit, used: int, allowed: int, case: WorstCase, budget: str = ""
) -> Stop:
    need = case.tokens if limit == "tokens" else case.money
    most = need.at(case.most_output)
    message = (
        f"{run} reached {budget or f'its {limit} limit'}: {figures(limit, used, allowed)} spent, "
        f"and the next call could take {f'{most:,}' if limit == 'tokens' else show_usd(most)}."
    )
    if case.unpriced and limit != "tokens":
        message += (
            f" {case.unpriced!r} has no known price, so it counts at the provider's dearest; "
            "set the real one with agenttrace.configure(prices=...) or AGENTTRACE_PRICES."
        )
    return Stop(BudgetExceeded, message, limit, used, allowed)
