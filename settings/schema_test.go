package settings

import (
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "write schema.json again")

type schema = map[string]any

// schemaWriter describes the types of format.go as the decoder reads them.
type schemaWriter struct{ definitions schema }

func (w schemaWriter) of(t reflect.Type, nullable bool) schema {
	if t.Kind() == reflect.Pointer {
		return w.of(t.Elem(), false)
	}
	if s, ok := reflect.New(t).Interface().(scalar); ok {
		w.definitions[t.Name()] = scalarSchema(s)
		return schema{"$ref": "#/definitions/" + t.Name()}
	}
	types := func(name string) []string {
		if nullable {
			return []string{name, "null"}
		}
		return []string{name}
	}
	switch t.Kind() {
	case reflect.Slice:
		return schema{"type": types("array"), "items": w.of(t.Elem(), true)}
	case reflect.Map:
		return schema{"type": types("object"), "propertyNames": w.of(t.Key(), false), "additionalProperties": w.of(t.Elem(), true)}
	}
	properties := schema{}
	section, short := schema{"type": types("object"), "properties": properties, "additionalProperties": false}, schema(nil)
	var required []string
	for _, f := range fieldsOf(t) {
		property, doc := w.of(f.Type, true), f.Tag.Get("doc")
		if f.short {
			short = maps.Clone(property)
		}
		if property["description"], properties[f.key] = doc, property; f.required {
			required = append(required, f.key)
			section["required"], section["type"] = required, "object"
		}
	}
	if short != nil {
		return schema{"anyOf": []schema{section, short}}
	}
	return section
}

func scalarSchema(s scalar) schema {
	out := schema{"type": "string", "pattern": s.form().pattern.String()}
	number := func(kind string, bounds schema) {
		maps.Copy(out, bounds)
		out["type"] = []string{kind, "string"}
	}
	switch s.(type) {
	case *text, *secret:
		return schema{"type": []string{"string", "number", "boolean"}, "minLength": 1}
	case *grouping, *breakerState:
		return schema{"enum": regexp.MustCompile(`\w+`).FindAllString(s.form().pattern.String(), -1)}
	case *boolean:
		out["type"] = []string{"boolean", "string"}
	case *count:
		number("integer", schema{"minimum": 1, "maximum": 1e9})
	case *amount:
		number("number", schema{"exclusiveMinimum": 0})
	case *fraction:
		number("number", schema{"exclusiveMinimum": 0, "maximum": 1})
	case *money, *price:
		number("number", schema{"minimum": 0, "maximum": 1e9})
	case *timeout, *wait:
		number("integer", schema{"minimum": 0, "maximum": 0})
	}
	return out
}

func TestTheSchemaIsUpToDate(t *testing.T) {
	w := schemaWriter{schema{}}
	root := w.of(reflect.TypeFor[document](), false)
	maps.Copy(root, schema{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "Settings for steady", "definitions": w.definitions,
		"patternProperties": schema{`^(\$schema$|x-)`: true},
	})
	want, err := json.MarshalIndent(root, "", "  ")
	if want = append(want, '\n'); *update {
		err = errors.Join(err, os.WriteFile("schema.json", want, 0o600))
	}
	got, readErr := os.ReadFile("schema.json")
	if err != nil || strings.ReplaceAll(string(got), "\r\n", "\n") != string(want) {
		t.Errorf("schema.json is out of date: run go test ./settings -run UpToDate -update (%v, %v)", err, readErr)
	}
}

// Every value in the sample is replaced in turn, and a validator that someone else wrote judges the result.
func TestTheSchemaAgreesWithTheLoader(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	validator, err := jsonschema.NewCompiler().Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	var tree map[string]any
	if err := yaml.Unmarshal([]byte(sample(t)), &tree); err != nil {
		t.Fatal(err)
	}
	delete(tree, "x-patient")
	candidates := []any{nil, true, 0, 2, 0.5, -1, "", "word", "2s", "5/s", "$2", "off", "open", "tenant", []any{}, schema{}, schema{"unknown": 1}}
	var try func(stack, parent schema)
	try = func(stack, parent schema) {
		for key, was := range maps.Clone(parent) {
			for _, parent[key] = range candidates {
				data, _ := json.Marshal(schema{"stacks": schema{"s": stack}})
				instance, _ := jsonschema.UnmarshalJSON(strings.NewReader(string(data)))
				_, _, loadErr := decode("f", data)
				// No schema knows the zones, and to the loader true is a word that could name a header.
				exempt := key == "time_zone" || key == "header" && parent[key] == true
				if schemaErr := validator.Validate(instance); (schemaErr == nil) != (loadErr == nil) && !exempt {
					t.Errorf("%s: %#v\nloader: %v\nschema: %v", key, parent[key], loadErr, schemaErr)
				}
			}
			parent[key] = was
			children, isList := was.([]any)
			if !isList {
				children = []any{was}
			}
			for _, child := range children {
				if section, ok := child.(schema); ok {
					try(stack, section)
				}
			}
		}
	}
	for _, stack := range tree["stacks"].(schema) {
		for key, section := range stack.(schema) {
			alone := schema{key: section}
			try(alone, alone)
		}
	}
}

func TestEveryFieldIsInTheManual(t *testing.T) {
	page, err := os.ReadFile("../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(typ.Elem())
		case reflect.Struct:
			for _, f := range fieldsOf(typ) {
				if visit(f.Type); !strings.Contains(string(page), "`"+f.key+"`") {
					t.Errorf("docs/settings.md lacks %s of %s", f.key, typ.Name())
				}
			}
		}
	}
	visit(reflect.TypeFor[document]())
}
