// Package recipes holds the code of the pages in docs/recipes that needs heavy SDKs. Its tests run every
// recipe, with those of lab/sdks, through four kinds of fault beside the same SDK alone.
package recipes
