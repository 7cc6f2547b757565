package idem

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

var jsonPairs = []struct {
	a, b string
	same bool
}{
	{`{"a":1,"b":[true,{"x":null,"y":"z"}]}`, " {\"b\" : [ true ,\n{\"y\":\"z\",\t\"x\":null} ] , \"a\":1}\r\n", true},
	{`{"a":1,"a":2,"b":3}`, `{"b":3,"a":1,"a":2}`, true},
	{`{"\"":"\\","":{}}`, `{"":{ },"\"":"\\"}`, true},
	{`12`, ` 12 `, true},
	{`9007199254740992`, `9007199254740993`, false},
	{`{"n":1e400}`, `{"n":1e401}`, false},
	{`1`, `1.0`, false},
	{`1`, `"1"`, false},
	{`[1,2]`, `[2,1]`, false},
	{`[1,2]`, `[12]`, false},
	{`[[1],2]`, `[[1,2]]`, false},
	{`[]`, `{}`, false},
	{`"a b"`, `"ab"`, false},
	{`", "`, `","`, false},
	{`"\ud800"`, `"\ud801"`, false},
	{"\"\xff\"", "\"\xfe\"", false},
	{`{"a":1,"a":2}`, `{"a":2,"a":1}`, false},
	{`{"a":1,"a":2}`, `{"a":2}`, false},
	{`{"a":1,"\u0061":2}`, `{"\u0061":2,"a":1}`, false},
	{`{"a":1} x`, `{"a":1} y`, false},
	{strings.Repeat("[", 20000), strings.Repeat("[", 20001), false},
}

func TestJSONDigest(t *testing.T) {
	for _, c := range jsonPairs {
		if same := bodyDigest("", []byte(c.a)) == bodyDigest("", []byte(c.b)); same != c.same {
			t.Errorf("%.40s and %.40s: same = %v, want %v", c.a, c.b, same, c.same)
		}
	}
}

func FuzzJSONDigest(f *testing.F) {
	for _, c := range jsonPairs[:len(jsonPairs)-1] {
		f.Add([]byte(c.a), []byte(c.b))
	}
	decode := func(data []byte) (value any) {
		d := json.NewDecoder(bytes.NewReader(data))
		d.UseNumber()
		_ = d.Decode(&value)
		return value
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		sum := bodyDigest("", a)
		if sum == bodyDigest("", b) && !reflect.DeepEqual(decode(a), decode(b)) {
			t.Errorf("%q and %q differ, and have one digest", a, b)
		}
		var spaced bytes.Buffer
		if json.Valid(a) && json.Indent(&spaced, a, "", "\t") == nil && bodyDigest("", spaced.Bytes()) != sum {
			t.Errorf("spacing changed the digest of %q", a)
		}
	})
}
