package settings

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/steady/steady/breaker"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

// scalar is a kind of single value. No error has the value in it, since it may be a misplaced secret.
type scalar interface {
	// form is the text that it accepts. The schema has the same pattern.
	form() *form
	// parse gets text that has the form.
	parse(s string) error
}

type form struct {
	pattern *regexp.Regexp
	rule    string
}

func newForm(pattern, rule string) *form {
	return &form{regexp.MustCompile("^(?:" + pattern + ")$"), rule}
}

const (
	// A comma only ever parts thousands, so that 1,5 is refused and not read as 15.
	numberPattern    = `(?:(?:[1-9]\d{0,2}(?:[,_]\d{3}){1,5}|\d{1,18})(?:\.\d{1,18})?|\.\d{1,18})(?:[eE][-+]?\d{1,2})?`
	shortUnitPattern = `ms|seconds?|secs?|s|minutes?|mins?|m`
	unitPattern      = `(?:` + shortUnitPattern + `|hours?|hrs?|h|days?|d)`
	durationPattern  = `(?:` + numberPattern + ` ?` + unitPattern + ` ?){1,4}`
	moneyPattern     = `(?:\$ ?)?` + numberPattern + `|` + numberPattern + ` ?USD`
)

var (
	textForm     = newForm(`[\s\S]+`, "must not be empty")
	nameForm     = newForm(`[A-Za-z0-9][-A-Za-z0-9_.]{0,63}`, "must be at most 64 letters, digits, dashes, dots and underscores")
	headerForm   = newForm(`[A-Za-z][-\w.]{0,127}`, "must be the name of a header")
	booleanForm  = newForm(`true|True|TRUE|yes|Yes|YES|on|On|ON|false|False|FALSE|no|No|NO|off|Off|OFF`, "must be true or false")
	countForm    = newForm(numberPattern, "must be a whole number from 1 to 1,000,000,000")
	amountForm   = newForm(numberPattern, "must be a number above 0")
	fractionForm = newForm(numberPattern+`(?: ?%)?`, "must be above 0 and at most 1, such as 0.2 or 20%")
	durationForm = newForm(durationPattern, "must be a time above 0 with its unit, such as 500ms, 2s or 1m30s")
	timeoutForm  = newForm(durationPattern+`|0|off`, "must be a time with its unit, such as 500ms, 2s or 1m30s, or off")
	waitForm     = newForm(durationPattern+`|0|forever`, "must be a time with its unit, such as 0s, 2s or 1m30s, or forever")
	rateForm     = newForm(numberPattern+`[kKM]? ?(?:/|per ) ?(?:`+numberPattern+` ?)?`+unitPattern+`|unlimited`,
		"must be a number above 0 for a span of time, such as 10/s, 600/min or 30k/min, or unlimited")
	quotaForm = newForm(numberPattern+`[kKM]? ?(?:/|per ) ?(?:`+numberPattern+` ?)?(?:`+shortUnitPattern+`)|unlimited`,
		"must be tokens for a minute or less, such as 30k/min, or unlimited; to limit a day or a month, use llm.budgets")
	moneyForm    = newForm(moneyPattern, "must be dollars, such as $5, 0.25 or $1,000")
	priceForm    = newForm(moneyPattern, "must be the dollars for a million tokens, such as $3 or 0.15")
	groupingForm = newForm(`host|tenant|credential`, "must be host, tenant or credential")
	stateForm    = newForm(breaker.Open+"|"+breaker.Closed, "must be open or closed")

	number       = regexp.MustCompile(numberPattern)
	durationPart = regexp.MustCompile(`(` + numberPattern + `)? ?(` + unitPattern + `)`)
	reference    = regexp.MustCompile(`\$\$\{|\$\{[A-Za-z_]\w{0,127}\}|\$\{|\$[A-Z_][A-Z0-9_]*$`)
	separators   = strings.NewReplacer(",", "", "_", "")
)

// require returns the rule of f as an error, unless ok holds.
func (f *form) require(ok bool) error {
	if ok {
		return nil
	}
	return errors.New(f.rule)
}

// firstNumber returns the first number in s, which has one.
func firstNumber(s string) float64 {
	n, _ := strconv.ParseFloat(separators.Replace(number.FindString(s)), 64) // the pattern keeps it in range
	return n
}

// nanoseconds adds up the parts of a time. A unit with no number is one of it.
func nanoseconds(s string) (sum float64) {
	for _, part := range durationPart.FindAllStringSubmatch(s, -1) {
		unit := map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}[part[2][0]]
		if part[2] == "ms" {
			unit = time.Millisecond
		}
		sum += firstNumber(cmp.Or(part[1], "1")) * float64(unit)
	}
	return sum
}

func parseTime(s string) (time.Duration, error) {
	const longest = 365 * 24 * time.Hour
	if sum := nanoseconds(s); sum <= float64(longest) {
		return time.Duration(math.Round(sum)), nil
	}
	return 0, errors.New("must be at most 365 days")
}

type text string

func (*text) form() *form { return textForm }

func (t *text) parse(s string) error {
	if *t = text(s); strings.Contains(s, "${") {
		return errors.New("cannot refer to the environment: only a base_url and the value of a header can")
	}
	return nil
}

// secret is text in which ${NAME} stands for a variable of the environment, and $${ for ${.
type secret string

func (*secret) form() *form { return textForm }

func (v *secret) parse(s string) (err error) {
	if strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return errors.New("has an invisible character, such as a no-break space")
	}
	*v = secret(reference.ReplaceAllStringFunc(s, func(ref string) string {
		switch {
		case ref == "$${":
			return "${"
		case !strings.HasSuffix(ref, "}"): // or it would be sent as the credential
			err = errors.New("must refer to the environment as ${NAME}")
			return ""
		}
		// Secrets that come from files often end in a line break.
		value := strings.TrimSpace(os.Getenv(ref[2 : len(ref)-1]))
		if value == "" {
			err = fmt.Errorf("needs %s, which is empty or not set in the environment", ref)
		}
		return value
	}))
	return err
}

type (
	name         string
	headerName   string
	grouping     string
	breakerState string
	timeZone     string
)

func (*name) form() *form         { return nameForm }
func (*headerName) form() *form   { return headerForm }
func (*grouping) form() *form     { return groupingForm }
func (*breakerState) form() *form { return stateForm }
func (*timeZone) form() *form     { return textForm }

func (v *name) parse(s string) error         { *v = name(s); return nil }
func (v *headerName) parse(s string) error   { *v = headerName(s); return nil }
func (v *grouping) parse(s string) error     { *v = grouping(s); return nil }
func (v *breakerState) parse(s string) error { *v = breakerState(s); return nil }

func (v *timeZone) parse(s string) error {
	*v = timeZone(s)
	if _, err := time.LoadLocation(s); err != nil {
		return errors.New("must be a zone such as Europe/Berlin; where the system has none, import time/tzdata")
	}
	return nil
}

type boolean bool

func (*boolean) form() *form { return booleanForm }

func (b *boolean) parse(s string) error {
	s = strings.ToLower(s)
	*b = s == "true" || s == "yes" || s == "on"
	return nil
}

// count is never zero, which in a Go config would mean the default.
type count int

func (*count) form() *form { return countForm }

func (c *count) parse(s string) error {
	n := firstNumber(s)
	*c = count(min(n, 1e9))
	return countForm.require(n >= 1 && n == float64(*c))
}

type amount float64

func (*amount) form() *form { return amountForm }

func (a *amount) parse(s string) error {
	*a = amount(firstNumber(s))
	return amountForm.require(*a > 0)
}

type fraction float64

func (*fraction) form() *form { return fractionForm }

func (f *fraction) parse(s string) error {
	if *f = fraction(firstNumber(s)); strings.HasSuffix(s, "%") {
		*f /= 100
	}
	return fractionForm.require(*f > 0 && *f <= 1)
}

type duration time.Duration

func (*duration) form() *form { return durationForm }

func (d *duration) parse(s string) error {
	length, err := parseTime(s)
	*d = duration(length)
	return cmp.Or(err, durationForm.require(length > 0))
}

// timeout is zero if it is off.
type timeout time.Duration

func (*timeout) form() *form { return timeoutForm }

func (t *timeout) parse(s string) error {
	length, err := parseTime(s)
	*t = timeout(length)
	return err
}

// wait is a MaxWait, in which a file's zero is transport.NoWait.
type wait time.Duration

func (*wait) form() *form { return waitForm }

func (w *wait) parse(s string) error {
	length, err := parseTime(s)
	if s == "forever" {
		length = transport.Forever
	}
	*w = wait(cmp.Or(length, transport.NoWait))
	return err
}

// rate is in units a second.
type rate float64

func (*rate) form() *form { return rateForm }

func (r *rate) parse(s string) error {
	if s == "unlimited" {
		*r = limiter.Unlimited
		return nil
	}
	units, span := firstNumber(s), spanOf(s)
	switch span[0] {
	case 'k', 'K':
		units *= 1e3
	case 'M':
		units *= 1e6
	}
	seconds := nanoseconds(span) / float64(time.Second)
	*r = rate(units / seconds)
	return rateForm.require(units > 0 && seconds > 0)
}

// spanOf returns what follows the number of a rate.
func spanOf(s string) string { return s[len(number.FindString(s)):] }

// quota is a rate of tokens. Only a minute's worth can be used at once, so a longer span is refused: 2M/day would
// turn away every prompt of over 1,389 tokens.
type quota rate

func (*quota) form() *form { return quotaForm }

func (q *quota) parse(s string) error {
	err := (*rate)(q).parse(s)
	return quotaForm.require(err == nil && (*q == limiter.Unlimited || nanoseconds(spanOf(s)) <= float64(time.Minute)))
}

type money llm.Money

func (*money) form() *form { return moneyForm }

// parse is exact, and rounds up so that no amount becomes nothing.
func (m *money) parse(s string) error {
	const most = 1e9
	if firstNumber(s) > most {
		return errors.New("must be at most $1,000,000,000")
	}
	exact, _ := new(big.Rat).SetString(separators.Replace(number.FindString(s)))
	exact.Mul(exact, big.NewRat(int64(llm.Dollar), 1))
	if *m = money(new(big.Int).Quo(exact.Num(), exact.Denom()).Int64()); *m == 0 && exact.Sign() > 0 {
		*m = 1
	}
	return nil
}

// price is for a million tokens.
type price llm.Money

func (*price) form() *form { return priceForm }

func (p *price) parse(s string) error {
	if err := (*money)(p).parse(s); err != nil || *p == 0 || llm.Money(*p) >= llm.Dollar/1000 {
		return err
	}
	return errors.New("is under $0.001, so it looks like the price of one token: give that of a million")
}
