package live

import "reflect"

// setters holds each function that has been offered, by its type. It is written only during init.
var setters = map[reflect.Type]any{}

// Offer lets [Apply] call an unexported method of another package. Call it from init.
func Offer[L, C any](set func(L, C)) { setters[reflect.TypeOf(set)] = set }

// Apply gives a running layer a valid config, through the method that its package has offered.
func Apply[L, C any](layer L, cfg C) { setters[reflect.TypeFor[func(L, C)]()].(func(L, C))(layer, cfg) }
