package settings

import (
	"maps"
	"reflect"
)

const fixedRule = "cannot change while the stack runs: restart, or rename the stack to start it afresh"

// checkFixed reports each field that differs between two sections of one stack, and may not.
func checkFixed(ps *problems, at path, was, now stackSection) {
	if was.isForModels() != now.isForModels() {
		ps.add(at.key("llm"), fixedRule)
		was.LLM, now.LLM = nil, nil
	}
	before, after := map[path]any{}, map[path]any{}
	collectFixed(before, at, reflect.ValueOf(was))
	collectFixed(after, at, reflect.ValueOf(now))
	either := maps.Clone(before)
	maps.Copy(either, after)
	for field := range either {
		if before[field] != after[field] {
			ps.add(field, fixedRule)
		}
	}
}

// collectFixed finds the values of the fixed fields in v.
func collectFixed(into map[path]any, at path, v reflect.Value) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			collectFixed(into, at.index(i), v.Index(i))
		}
	case reflect.Struct:
		for i, f := range fieldsOf(v.Type()) {
			switch value := reflect.Indirect(v.Field(i)); {
			case !f.fixed:
				collectFixed(into, at.key(f.key), value)
			case !value.IsValid():
			case value.Kind() == reflect.Bool && value.Bool() == (f.key == "enabled"): // the default, spelt out
			default:
				into[at.key(f.key)] = value.Interface()
			}
		}
	}
}
