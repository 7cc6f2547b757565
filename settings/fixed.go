package settings

import (
	"cmp"
	"maps"
	"reflect"
)

const fixedRule = "cannot change while the stack runs: restart, or rename the stack to start it afresh"

// withSwitches fills in the fixed switches that a section leaves out, from the program's config. To write one
// down as it already stands is then no change.
func (s *stack) withSwitches(section stackSection) stackSection {
	fill := func(field **boolean, given bool) { *field = cmp.Or(*field, (*boolean)(&given)) }
	fill(&section.Breaker.Enabled, !s.given.Breaker.Disabled)
	fill(&section.Adaptive.Enabled, !s.given.Adaptive.Disabled)
	fill(&section.Adaptive.NoCap, s.given.Adaptive.NoCap)
	fill(&section.Queue.ArrivalOrder, s.given.ArrivalOrder)
	if !section.isForModels() {
		section.LLM = nil
		return section
	}
	models := *section.LLM
	fill(&models.StreamUsage, s.givenLLM.StreamUsage)
	section.LLM = &models
	return section
}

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
			case value.IsValid():
				into[at.key(f.key)] = value.Interface()
			}
		}
	}
}
