package settings

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func loadText(t *testing.T, content string) error {
	t.Helper()
	file := filepath.Join(t.TempDir(), "steady.yaml")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Load(file, Config{})
	return err
}

func sample(t testing.TB) string {
	t.Setenv("MAIN_KEY", "key")
	data, err := os.ReadFile(filepath.Join("testdata", "full.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func TestValuesAsPeopleWriteThem(t *testing.T) {
	for want, texts := range map[any][]string{
		duration(2 * time.Second):         {"2s", "2 s", "2sec", "2 seconds", "2000ms", "2.0s"},
		duration(90 * time.Second):        {"1m30s", "1m 30s", "1.5min", "90s"},
		duration(36 * time.Hour):          {"36h", "1d12h", "1.5 days"},
		timeout(0):                        {"off", "0", "0s"},
		wait(transport.NoWait):            {"0", "0s"},
		wait(transport.Forever):           {"forever"},
		rate(10):                          {"600/min", "600/m", "600 / minute", "600 per minute", "10/s", "100/10s", "36,000/h", "36k/hour", "864_000/day"},
		quota(500):                        {"30k/min", "30,000 per minute", "500/s", "5k/10s", "30k/60s"},
		quota(limiter.Unlimited):          {"unlimited"},
		rate(50_000):                      {"3M/min"},
		rate(limiter.Unlimited):           {"unlimited"},
		money(3e9):                        {"3", "$3", "$ 3", "3.00", "3 USD", "3e0"},
		money(1_000_500_000_000):          {"$1,000.50", "1000.5"},
		money(75_000_000):                 {"0.075", "$.075", "7.5e-2"},
		money(999_999_999_999_999_999):    {"999999999.999999999"},
		money(1):                          {"0.0000000001"},
		count(10):                         {"10", "010", "10.0", "1e1"},
		count(10_000):                     {"10,000", "10_000"},
		fraction(0.2):                     {"0.2", "20%", "20 %"},
		boolean(true):                     {"true", "True", "yes", "on"},
		boolean(false):                    {"false", "FALSE", "no", "off"},
		secret("a$b ${NOT_A_VARIABLE} $"): {"a$b $${NOT_A_VARIABLE} $"},
	} {
		for _, text := range texts {
			got := reflect.New(reflect.TypeOf(want)).Elem()
			if err := parseScalar(&yaml.Node{Kind: yaml.ScalarNode, Value: text}, got); err != nil || got.Interface() != want {
				t.Errorf("%q as a %T is %v, %v; want %v", text, want, got, err, want)
			}
		}
	}
}

func TestAmbiguousValuesAreRefused(t *testing.T) {
	for kind, texts := range map[any][]string{
		duration(0):    {"30", "-1s", "0s", "1,5s", "2 weeks", "1M", "400d", "1e99s", "NaN"},
		timeout(0):     {"30", "forever"},
		rate(0):        {"600", "0/s", "1/0s", "-1/s", "600/month", "1,5/s", "1m/s", "/s"},
		quota(0):       {"2M/day", "100k/h", "1M/5min", "1/61s", "0/min", "30k"},
		money(0):       {"-3", "1,5", "0,500", "1.000,50", "€3", "3 cents", "1e30", ".inf", "0x10"},
		price(0):       {"0.000003", "3e-6"},
		count(0):       {"0", "1.5", "-1", "1e10", "many"},
		fraction(0):    {"0", "20", "120%"},
		boolean(false): {"1", "maybe"},
		text(""):       {"", " ", "${HOME}"},
		secret(""):     {"${UNSET_IN_THIS_TEST}", "${A:-b}", "${A", "Bearer $API_KEY", "Bearer\u00a0key"},
	} {
		for _, text := range texts {
			if got := reflect.New(reflect.TypeOf(kind)).Elem(); parseScalar(&yaml.Node{Kind: yaml.ScalarNode, Value: text}, got) == nil {
				t.Errorf("%q as a %T is %v", text, kind, got)
			}
		}
	}
}

// An entry that can match no host would leave an operator believing that calls are stopped or limited.
func TestAHostThatCanMatchNothingIsRefused(t *testing.T) {
	const force, overrides = "breaker: {force: {%q: open}}", "rate: {limit: 1/s, per: host, overrides: {%q: 2/s}}"
	check := func(format string, refused bool, keys ...string) {
		t.Helper()
		for _, key := range keys {
			section := fmt.Sprintf(format, key)
			err := loadText(t, "stacks:\n  api:\n    "+section)
			if (err != nil) != refused || refused && !strings.Contains(err.Error(), ":3: stacks.api.") {
				t.Errorf("%s: %v", section, err)
			}
		}
	}
	for _, format := range []string{force, overrides} {
		check(format, true, "*", "*.a.test", "https://a.test", "POST a.test", "a.test, b.test", "a.test,b.test", "a.test/v1/", "/orders")
		check(format, false, "a.test", "A.test:8443", "[::1]:80")
	}
	check(overrides, true, "a.test/", "a.test/v1")
	check(force, false, "a.test/", "a.test/large", "a.test/meta/llama *")
	check("rate: {limit: 1/s, per: tenant, overrides: {%q: 2/s}}", false, "Acme, Inc.", "https://a.test/")
}

func TestABadFieldIsNamedWithItsLine(t *testing.T) {
	const pool = "pools:\n- base_url: http://a.test\n  members:\n  - name: a\n"
	for section, want := range map[string]string{
		"retry:\n  max_atempts: 3":    ":4: stacks.api.retry.max_atempts is not a field; the fields here are enabled, max_attempts,",
		"llm:\n  quotas: {m: 2M/day}": ":4: stacks.api.llm.quotas.m must be tokens for a minute or less",
		"timeout: 30":                 ":3: stacks.api.timeout must be a time with its unit",
		"rate:\n  burst: 5":           ":3: stacks.api.rate.limit is missing",
		"rate:":                       ":3: stacks.api.rate has no value",
		"timeout:":                    ":3: stacks.api.timeout has no value",
		"rate: [1/s]":                 ":3: stacks.api.rate must be a section",
		"rate: !env RATE":             ":3: stacks.api.rate has a tag",
		"rate: 1/s\nrate: 2/s":        ":4: stacks.api has this key already, on line 3",
		"rate:\n  limit: 1/s\n  overrides: {a: 1/s}":                 ":5: stacks.api.rate.overrides needs per",
		"rate: {limit: 1/s, per: host, overrides: {a: 1/s, A: 2/s}}": ":3: stacks.api.rate.overrides has a host twice",
		"breaker: {force: {a: open, A: closed}}":                     ":3: stacks.api.breaker.force has a host twice",
		"routes: a.test/":                                            ":3: stacks.api.routes must be a list",
		"routes:\n- a.test/\n- https://b.test/":                      ":5: stacks.api.routes[1] must be a pattern",
		"routes:\n- post a.test/":                                    ":4: stacks.api.routes[0] must have its method in upper case",
		"routes:\n- POST *.a.test/":                                  ":4: stacks.api.routes[0] cannot have a wildcard in its host",
		"routes:\n- a.test/v1/*":                                     ":4: stacks.api.routes[0] must use {name}",
		"routes:\n- a.test/**/pay":                                   ":4: stacks.api.routes[0] must use {name}",
		"routes:\n- a.test/orders/:id":                               ":4: stacks.api.routes[0] must use {name}",
		"routes:\n- a.test/pay?live=1":                               ":4: stacks.api.routes[0] cannot match a query",
		"reads:\n- POST /search/*":                                   ":4: stacks.api.reads[0] must use {name}",
		"routes:\n- a.test/\n- a.test/":                              ":5: stacks.api.routes[1] matches requests that another",
		"reads:\n- graphql\n- grpc":                                  ":5: stacks.api.reads[1] must be a pattern",
		"retry:\n  max_backoff: 1s\n  min_backoff: 2s":               ":5: stacks.api.retry.min_backoff must not exceed max_backoff",
		"hedge:\n  percentile: 20%":                                  ":4: stacks.api.hedge.percentile must be from 0.5",
		"breaker:\n  window: 2d":                                     ":4: stacks.api.breaker.window must be from",
		"breaker:\n  force:\n    a.test: shut":                       `:5: stacks.api.breaker.force["a.test"] must be open or closed`,
		"breaker:\n  force:\n    http://a: open":                     `:5: stacks.api.breaker.force["http://a"] must be a host`,
		pool + "  - name: a":                                         ":7: stacks.api.pools[0].members[1].name must differ",
		pool + "    base_url: a.test":                                ":7: stacks.api.pools[0].members[0].base_url must be an http or https URL",
		pool + "    headers:\n      X-Key: ${NO_KEY}":                ":8: stacks.api.pools[0].members[0].headers.X-Key needs ${NO_KEY}",
		pool + "    headers:\n      A: a\n      a: b":                ":7: stacks.api.pools[0].members[0].headers has a header twice",
		"llm:\n  max_spend: $5":                                      ":4: stacks.api.llm.max_spend needs prices",
		"llm:\n  budgets:\n    default: {day: 1}":                    ":4: stacks.api.llm.budgets needs prices",
		"llm:\n  budgets:\n    time_zone: Mars/Base":                 ":5: stacks.api.llm.budgets.time_zone must be a zone",
		"llm:\n  tiers:\n    gpt-4.1: []":                            `:5: stacks.api.llm.tiers["gpt-4.1"] must name a model`,
		"llm:\n  prices:\n    m: {input: 3}":                         ":5: stacks.api.llm.prices.m.output is missing",
		"llm:\n  price_file: none.json":                              ":4: stacks.api.llm.price_file cannot be used",
		"retry:\n\tmax_attempts: 3":                                  ":4: not YAML or JSON",
	} {
		err := loadText(t, "stacks:\n  api:\n    "+strings.ReplaceAll(section, "\n", "\n    ")+"\n")
		if err == nil || !strings.Contains(err.Error(), "steady.yaml"+want) {
			t.Errorf("for\n%s\ngot  %v\nwant %s", section, err, want)
		}
	}
}

func TestAnInvisibleSlipIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		"stacks:\n\tapi:\n": "line 2 is indented with a tab",
		"stacks:\n  api:\n    rate:\u00a01/s\n    retry: off":            "line 3 has a no-break space",
		"{\n  // stacks\n  \"stacks\": {}}":                              "line 2 begins with //",
		"x-a: &slow 1/s\nstacks:\n  a: {rate: *slow}\n  b: {rate: *slo}": "steady.yaml:4: a value that begins with * is an alias",
	} {
		if err := loadText(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAJSONFileHasLinesToo(t *testing.T) {
	err := loadText(t, "{\r\n\t\"stacks\": {\"a\": {\r\n\t\t\"rate\": 600,\r\n\r\n\t\t\"retyr\": false}}}")
	for _, want := range []string{":3: stacks.a.rate must be", ":5: stacks.a.retyr is not a field"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAllProblemsAreListedUpToALimit(t *testing.T) {
	content := "stacks:\n"
	for i := range 25 {
		content += fmt.Sprintf("  s%d: {rate: fast}\n", i)
	}
	lines := strings.Split(fmt.Sprint(loadText(t, content)), "\n")
	if len(lines) != 21 || !strings.Contains(lines[19], ":21: stacks.s19.rate") || !strings.HasSuffix(lines[20], "and 5 more") {
		t.Errorf("got %q", lines)
	}
}

func TestNoErrorHasASecret(t *testing.T) {
	const key = "sk-proj-Zq81hunter2Xw0aaaabbbbcccc"
	t.Setenv("KEY", key)
	t.Setenv("BROKEN", key+"\n"+key)
	for _, member := range []string{
		`{headers: {Authorization: "${BROKEN}"}}`, `{base_url: "${KEY}"}`, `{base_url: "https://u:${KEY}@a.test"}`,
		`{base_url: "https://a.test/%zz?key=${KEY}"}`, `{headers: {A: "${KEY} ${UNSET}"}}`, `{headers: {A: "${KEY}"}}, {headers: {A: "${KEY}"}}`,
		`{headers: {Authorization:Bearer ` + key + `}}`, `{headers: {` + key + `}}`, `{headers: ` + key + `}`, `{headers: {A: [` + key + `]}}`,
		`{headers: {A: "${` + key + `}"}}`, `{weight: ` + key + `}`, `{` + key + `}`, key, `{headers: {A: "` + key + `}}`,
		`{headers: {A: *` + key + `}}`, `{headers: {A: !` + key + ` }}`, `{name: "${KEY}"}`, `{headers: {A: *hunter2}}`,
	} {
		err := loadText(t, "stacks: {a: {pools: [{base_url: 'http://a.test', members: ["+member+"]}]}}")
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("for %s, got %v", member, err)
		}
	}
}

func TestFilesAsTheyAreSavedLoadTheSame(t *testing.T) {
	text := sample(t)
	if err := loadText(t, text); err != nil {
		t.Fatal(err)
	}
	want, _, _ := decode("f", []byte(text))
	var tree map[string]any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		t.Fatal(err)
	}
	minified, _ := json.Marshal(tree)
	tabbed, _ := json.MarshalIndent(tree, "\t", "\t")
	inUTF16 := func(order binary.ByteOrder, s string) string {
		var b bytes.Buffer
		_ = binary.Write(&b, order, utf16.Encode([]rune("\uFEFF"+s)))
		return b.String()
	}
	for name, saved := range map[string]string{
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\uFEFF" + text, "no last newline": strings.TrimSpace(text),
		"UTF-16LE": inUTF16(binary.LittleEndian, text), "UTF-16BE": inUTF16(binary.BigEndian, text),
		"trailing spaces": strings.ReplaceAll(text, "\n", "  \n"), "markers": "---\n" + text + "...\n---\n",
		"JSON": string(minified), "JSON with tabs": "\t" + string(tabbed) + "\t\n\t\n", "JSON from Notepad": "\uFEFF" + strings.ReplaceAll(string(tabbed), "\n", "\r\n"),
		"JSON from PowerShell": inUTF16(binary.LittleEndian, string(tabbed)),
		"JSON from PHP":        strings.NewReplacer("/", `\/`, "ü", `\u00fc`).Replace(string(minified)),
	} {
		if got, _, err := decode("f", []byte(saved)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: the settings differ; error %v", name, err)
		}
	}
}

func TestJSONFromPythonKeepsItsEmoji(t *testing.T) {
	doc, _, err := decode("f", []byte(`{"stacks": {"a": {"llm": {"last_resort": "Sorry \ud83d\ude4f \\ud83d\\ude4f"}}}}`))
	if err != nil || *doc.Stacks["a"].LLM.LastResort != `Sorry 🙏 \ud83d\ude4f` {
		t.Errorf("got %+v, %v", doc, err)
	}
}

func TestAMergeGivesWayToAStacksOwnFields(t *testing.T) {
	doc, _, err := decode("f", []byte("x-a: &a {rate: 1/s, timeout: 1s}\nx-b: &b {timeout: 2s, concurrency: 2}\nstacks:\n  s: {rate: 3/s, <<: [*a, *b]}\n"))
	if s := doc.Stacks["s"]; err != nil || s.Rate.Limit != 3 || *s.Timeout.Total != timeout(time.Second) || s.Concurrency.Limit != 2 {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAFilePastALimitIsRefused(t *testing.T) {
	laughs := "x-0: &a0 [a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 20; i++ {
		laughs += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	routes := ""
	for i := range maxPatterns + 1 {
		routes += fmt.Sprintf("/p%d,", i)
	}
	const valid = "stacks: {a: }\n"
	if err := loadText(t, valid+"#"+strings.Repeat("x", maxFileSize-len(valid)-1)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	for content, want := range map[string]string{
		valid + "#" + strings.Repeat("x", maxFileSize):             "over the limit of 1 MiB",
		"x-: " + strings.Repeat("[", 40) + strings.Repeat("]", 40): "nested more than 32 deep",
		strings.Repeat("[", maxFileSize):                           "depth",
		"x-: &a [*a]":                                              "nested more than 32 deep",
		"stacks: &a {<<: *a}":                                      "nested more than 32 deep",
		laughs:                                                     "with aliases written out",
		"x-a: &a " + strings.Repeat("x", 1e5) + "\nx-b: [" + strings.Repeat("*a,", 50) + "]": "with aliases written out",
		"stacks: {a: {routes: [" + routes + "]}}":                                            "at most 2000 routes",
		"# nothing\n":           "is empty",
		valid + "---\n" + valid: "a second document",
	} {
		if err := loadText(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for %.40q, got %.200v; want %q", content, err, want)
		}
	}
}

// FuzzLoad checks that no file makes a constructor panic, whether it is the first or a reload.
func FuzzLoad(f *testing.F) {
	text := sample(f)
	f.Add(text)
	f.Add(`{"stacks": {"default": {"rate": "1/s", "llm": true, "hedge": {"delay": "1s"}}}}`)
	f.Fuzz(func(t *testing.T, content string) {
		if strings.Contains(content, "price_file") {
			t.Skip("it would read any file")
		}
		file := filepath.Join(t.TempDir(), "f")
		var loaded *Transport
		for _, version := range []string{content, text, content} {
			if err := os.WriteFile(file, []byte(version), 0o600); err != nil {
				t.Fatal(err)
			}
			if loaded == nil {
				loaded, _ = Load(file, Config{})
			} else if err := loaded.Reload(); err != nil && strings.Contains(err.Error(), "is in effect, except") {
				t.Fatal(err)
			}
		}
	})
}
