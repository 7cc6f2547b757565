// Package check collects the bad fields of a config, so that Validate can name them all at once.
package check

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/steady/steady/transport"
)

// Field is nil if ok holds, and otherwise names the field, its value and the rule that it breaks.
// The value is printed, so it must not be a secret.
func Field[T any](name string, value T, ok bool, rule string) error {
	if ok {
		return nil
	}
	return &fieldError{name: name, problem: fmt.Sprintf("is %v: %s", value, rule), rule: rule}
}

// NotNegative checks a count, a size or a duration.
func NotNegative[T ~int | ~int64](name string, value T) error {
	return Field(name, value, value >= 0, "must not be negative")
}

// Between checks that low ≤ value ≤ high, which a NaN is not.
func Between(name string, value, low, high float64) error {
	return Field(name, value, low <= value && value <= high, fmt.Sprintf("must be from %v to %v", low, high))
}

// Amount checks a rate or a size that need not be whole.
func Amount(name string, value float64) error {
	return Field(name, value, value >= 0 && !math.IsInf(value, 1), "must be finite and not negative")
}

// MaxWait checks a field named MaxWait.
func MaxWait(value time.Duration) error {
	return Field("MaxWait", value, value >= 0 || value == transport.NoWait, "must not be negative, except for transport.NoWait")
}

// Config joins the results of the checks on one config, such as "retry.Config". Errors from the
// Validate of a nested config pass through as they are.
func Config(name string, results ...error) error {
	for _, result := range results {
		var field *fieldError
		if errors.As(result, &field) && field.config == "" {
			field.config = name
		}
	}
	return errors.Join(results...)
}

// Broken gives the name of each field in the error of a Validate, and the rule that it breaks, without its value.
// A problem that is no one field's has no name.
func Broken(err error) iter.Seq2[string, string] {
	return func(yield func(field, rule string) bool) { visit(err, yield) }
}

func visit(err error, yield func(field, rule string) bool) bool {
	switch e := err.(type) { //nolint:errorlint // it walks the tree itself
	case nil:
		return true
	case *fieldError:
		return yield(e.name, e.rule)
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(e.Unwrap(), func(inner error) bool { return !visit(inner, yield) })
	}
	return yield("", err.Error())
}

// Must panics with the error of a Validate, as every constructor does.
func Must(err error) {
	if err != nil {
		panic(err)
	}
}

type fieldError struct{ config, name, problem, rule string }

func (e *fieldError) Error() string {
	if e.config == "" { // a command's flag
		return e.name + " " + e.problem
	}
	return e.config + "." + e.name + " " + e.problem
}
