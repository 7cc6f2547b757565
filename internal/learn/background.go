package learn

// background tells a limit's refusals from those that a server gives at any rate.
//
// While a limit is in force, each refusal is taken for the limit's. Now and then that is put on trial: just after
// a refusal, a few calls go at once. A spent allowance refuses them, and chance does not. Once chance is shown,
// and while no limit is in force, only a dense run of refusals counts. A CUSUM test finds it.
type background struct {
	share fading // of calls that are refused at any rate
	cusum float64

	// Since the last trial.
	sent, refused float64
	rounds        int
	peak          float64 // the highest estimate

	trial       trial
	acquittals  int     // trials that the limit has stood
	convictedAt float64 // the estimate when chance was shown, until the limit has been found afresh
}

// trial is a run of calls that tests a hypothesis.
type trial struct {
	from, to        int64 // they come after from, up to and with to
	heard, refused  int64
	allowedRefusals float64
}

func (t *trial) open() bool { return t.to > 0 }

// hear reports whether the trial is over, and if so whether it drew too many refusals.
func (t *trial) hear(seq int64, refused bool) (over, failed bool) {
	switch {
	case !t.open() || seq <= t.from || seq > t.to && !refused:
		return false, false
	case seq > t.to && seq < 2*t.to-t.from:
		return false, false
	case seq > t.to: // some were never answered
		*t = trial{}
		return false, false
	}
	if t.heard++; refused {
		t.refused++
	}
	failed = float64(t.refused) > t.allowedRefusals
	if over = failed || float64(t.heard-t.refused) >= float64(t.to-t.from)-t.allowedRefusals; over {
		*t = trial{}
	}
	return over, failed
}

const (
	// sparse is the share of refusals that is left to retries.
	sparse = 0.15
	// denseRun is how many refusals beyond that share make a dense run.
	denseRun = 3.5
	// backgroundSpan is how soon a background fades, so that it is put to the test again.
	backgroundSpan seconds = 120
)

// noisy reports whether the server has lately been shown to refuse by chance.
func (b *background) noisy(now seconds) bool { return b.share.at(now) > 0.002 }

// send lets the CUSUM drift down by the share that is tolerated, which lies well above the background.
func (b *background) send(now seconds) {
	share := b.share.at(now)
	b.cusum = max(0, b.cusum-max(sparse, min(2.5*share, (1+share)/2)))
	b.sent++
}

// refuse reports whether refusals have become dense.
func (b *background) refuse() bool {
	b.refused++
	b.cusum = min(b.cusum+1, denseRun+1)
	return b.cusum > denseRun
}

// slowedTo records a round of refusals, and the estimate that it led to.
func (b *background) slowedTo(estimate float64) {
	if estimate >= 1.2*b.convictedAt {
		b.convictedAt = 0
	}
	b.peak = max(b.peak, estimate)
}

// doubtful counts a round, and reports whether the limit is due for a trial. Each trial that it stands doubles
// the interval, unless the estimate is being dragged down.
func (b *background) doubtful(estimate float64) bool {
	const rounds = 4
	b.rounds++
	return b.convictedAt > 0 || b.rounds >= rounds<<min(4*b.acquittals, 8) || b.rounds >= rounds*(1+b.acquittals) && estimate < 0.65*b.peak
}

// observed is the share of calls that have been refused since the last trial.
func (b *background) observed() float64 { return b.refused / max(b.sent, b.refused+1) }

// conclude ends a trial.
func (b *background) conclude(now seconds, chance bool, estimate float64) {
	if chance {
		b.share, b.cusum, b.convictedAt = fading{max(0.02, b.observed(), b.share.at(now)), now, backgroundSpan}, 0, estimate
	} else {
		if b.acquittals++; b.convictedAt > 0 { // ignoring refusals gained nothing
			b.share, b.convictedAt = fading{}, 0
		}
	}
	b.sent, b.refused, b.rounds, b.peak = 0, 0, 0, estimate
}
