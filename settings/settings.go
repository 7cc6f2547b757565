// Package settings builds stacks from a YAML or JSON file, and reloads the file while they run.
//
//	stacks:
//	  default:
//	    timeout: 30s
//	  payments:
//	    routes: ["POST api.stripe.com/v1/"]
//	    idempotency: true
//	    rate: 600/min
//
// docs/settings.md describes the format, and schema.json in this folder describes it to editors.
package settings

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

const defaultStack name = "default"

const maxStacks = 1000

// Config gives what a file cannot hold: observers, a base transport, stores, functions and layers of your own.
// The zero value is ready to use.
//
// Each function is asked when a stack's name first appears, and its answer is where that stack starts from.
// The fields that the file has replace those of the answer. The functions must not call the [Transport].
type Config struct {
	// Stack is asked about every stack. Those that get no Base share one.
	Stack func(name string) steady.Config
	// LLM is also asked about each stack that has an llm section. The Stack field of its answer is not used.
	LLM func(name string) llm.Config
	// SlowLog gets the calls that a stack's log_slow_calls picks out, as [observe.SlowConfig.Log] does. Nil means
	// [observe.Slog] of the default logger.
	SlowLog transport.Observer
}

// Transport is an [http.RoundTripper] that sends each request through the stack whose route it matches, or
// else through the one named "default". It is safe for concurrent use.
type Transport struct {
	file    string
	cfg     Config
	base    http.RoundTripper
	current atomic.Pointer[generation]

	reloading sync.Mutex // held from reading the file to applying it, so that the latest file wins

	mu       sync.Mutex // held only to apply a file, so that a drain never waits for a disk or a Config function
	draining bool
	// removed has the gates of the stacks that have left the file, for as long as anything uses them.
	removed []weak.Pointer[layer.Gate]
}

// generation is the stacks and routes of one reading of the file.
type generation struct {
	stacks map[name]*stack
	router *transport.Router
}

// Load reads a file of at most 1 MiB and builds its stacks. The error names each unknown or bad field, and its
// line. It holds no value from the file or the environment, apart from names.
func Load(file string, cfg Config) (*Transport, error) {
	file, err := filepath.Abs(file) // the program may change its directory before a reload
	if err != nil {
		return nil, err
	}
	if cfg.SlowLog == nil {
		cfg.SlowLog = observe.Slog(nil)
	}
	t := &Transport{file: file, cfg: cfg, base: transport.NewBase()}
	t.current.Store(new(generation))
	if err := t.Reload(); err != nil {
		return nil, err
	}
	return t, nil
}

// Reload reads the file again and applies what has changed. If the file is bad, nothing changes.
//
// New limits hold at once, also for the calls that are waiting. Learned quotas, breakers, what has been spent
// and calls in flight carry over to the stack of the same name. A call that has begun keeps its stack, its
// total timeout, its retry policy, its pools and its list of models.
//
// A few fields cannot change while a stack runs, and a file that changes one is refused with its name: whether
// there is an llm section, llm.budgets.time_zone, adaptive.enabled in a stack with an llm section, and
// queue.max_length in one with an llm section or a pool. So is queue.arrival_order while over 5,000 calls wait.
func (t *Transport) Reload() error {
	t.reloading.Lock()
	defer t.reloading.Unlock()
	data, err := readAtMost(t.file, maxFileSize)
	if err != nil {
		return err
	}
	doc, ps, err := decode(t.file, data)
	if err != nil {
		return err
	}
	stacks, plans := t.prepare(ps, doc.Stacks)
	if err := ps.err(); err != nil {
		return err
	}
	return t.apply(stacks, plans)
}

// prepare finds or makes each stack and plans it, and changes nothing that runs.
func (t *Transport) prepare(ps *problems, sections map[name]stackSection) (map[name]*stack, map[name]*plan) {
	if len(sections) == 0 || len(sections) > maxStacks || countPatterns(sections) > maxPatterns {
		ps.add("stacks", fmt.Sprintf("must have from 1 to %d stacks, with at most %d routes and reads in all", maxStacks, maxPatterns))
		return nil, nil
	}
	if _, ok := sections[defaultStack]; !ok {
		sections[defaultStack] = stackSection{}
	}
	checkRoutes(ps, sections)
	stacks, plans := map[name]*stack{}, map[name]*plan{}
	for _, n := range slices.Sorted(maps.Keys(sections)) {
		s, section, at := t.current.Load().stacks[n], sections[n], stackPath(n)
		if s == nil {
			s = t.newStack(n, section)
			if err := s.given.Validate(); err != nil {
				ps.add(at, "has a bad config from Config.Stack: "+err.Error())
				continue
			}
		}
		before := len(ps.found)
		stacks[n], plans[n] = s, newPlan(ps, at, section, s.given)
		if old := s.plan.Load(); old != nil {
			s.checkFixed(ps, at, old, plans[n])
		}
		if section.isForModels() && len(ps.found) == before { // or its Validate would name the same fields again
			plans[n].setModels(ps, at.key("llm"), s.givenLLM)
		}
	}
	return stacks, plans
}

func (t *Transport) newStack(n name, section stackSection) *stack {
	s := &stack{slowLog: t.cfg.SlowLog}
	if t.cfg.Stack != nil {
		s.given = t.cfg.Stack(string(n))
	}
	if t.cfg.LLM != nil && section.isForModels() {
		s.givenLLM = t.cfg.LLM(string(n))
	}
	if s.given.Base == nil {
		s.given.Base = t.base
	}
	return s
}

func (t *Transport) apply(stacks map[name]*stack, plans map[name]*plan) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.draining {
		return fmt.Errorf("%s is not reloaded: %w", t.file, steady.ErrDraining)
	}
	var errs []error
	routes := map[string]http.RoundTripper{}
	for n, s := range stacks {
		errs = append(errs, s.apply(plans[n]))
		for _, route := range plans[n].section.Routes {
			routes[string(route)] = s.running
		}
	}
	router := transport.NewRouter(transport.RouterConfig{Routes: routes, Default: stacks[defaultStack].running})
	old := t.current.Swap(&generation{stacks, router})

	t.removed = slices.DeleteFunc(t.removed, func(gate weak.Pointer[layer.Gate]) bool { return gate.Value() == nil })
	for n, s := range old.stacks {
		if stacks[n] == nil {
			t.removed = append(t.removed, weak.Make(s.parts.Gate))
		}
	}
	if err := errors.Join(errs...); err != nil { // only if the program has forced hundreds of breakers itself
		return fmt.Errorf("%s is in effect, except that: %w", t.file, err)
	}
	return nil
}

// RoundTrip sends req through the stack of its route.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.current.Load().router.RoundTrip(req)
}

// CloseIdleConnections reaches the base transport of every stack.
func (t *Transport) CloseIdleConnections() {
	for _, s := range t.current.Load().stacks {
		s.running.CloseIdleConnections()
	}
}

// Drain is [steady.Stack.Drain] for all the stacks at once, those that a reload has removed included.
func (t *Transport) Drain(ctx context.Context) error {
	return layer.Drain(ctx, t.endReloads()...)
}

// endReloads refuses any further reload, and returns the gates of the stacks that may have calls.
func (t *Transport) endReloads() (gates []*layer.Gate) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.draining = true
	for _, s := range t.current.Load().stacks {
		gates = append(gates, s.parts.Gate)
	}
	for _, removed := range t.removed {
		if gate := removed.Value(); gate != nil {
			gates = append(gates, gate)
		}
	}
	return gates
}

// Stack returns one stack, to give to an SDK or to reach its breaker. It follows every reload for as long as
// the file has its name, and after that keeps its last settings.
func (t *Transport) Stack(name string) (*steady.Stack, error) {
	s, err := t.find(name)
	if err != nil {
		return nil, err
	}
	return s.running, nil
}

// LLM is [Transport.Stack] for a stack that has an llm section, and so a report of what it has spent.
func (t *Transport) LLM(name string) (*llm.Stack, error) {
	s, err := t.find(name)
	if err != nil {
		return nil, err
	}
	if s.models == nil {
		return nil, fmt.Errorf("%s: the stack %q has no llm section", t.file, name)
	}
	return s.models, nil
}

func (t *Transport) find(n string) (*stack, error) {
	stacks := t.current.Load().stacks
	if s := stacks[name(n)]; s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("%s has no stack %q, only %s", t.file, n, strings.Join(plain(slices.Sorted(maps.Keys(stacks))), ", "))
}

// Snapshot returns the live state of every stack, in order of name. Each Key begins with the name of its stack.
func (t *Transport) Snapshot() (states []transport.State) {
	stacks := t.current.Load().stacks
	for _, n := range slices.Sorted(maps.Keys(stacks)) {
		for _, state := range stacks[n].snapshot() {
			state.Key = strings.TrimSpace(string(n) + " " + state.Key)
			states = append(states, state)
		}
	}
	return states
}
