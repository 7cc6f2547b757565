// Package tenants tests a product with 200 tenants on a pool of keys, under the vendors' own SDKs.
package tenants
