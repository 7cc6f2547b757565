package steadytest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/tidwall/gjson"
)

func (p *Provider) order(x *exchange) {
	order := gjson.GetBytes(x.body, "order").String()
	if order == "" {
		x.fail(BadRequest)
		return
	}
	p.place(x, order, func(serial int) object {
		return object{"id": fmt.Sprintf("ord_%d", serial), "order": order, "status": "placed"}
	})
}

func (p *Provider) payment(x *exchange) {
	form, _ := url.ParseQuery(string(x.body)) // a broken form has no amount
	amount, err := strconv.Atoi(form.Get("amount"))
	if err != nil {
		x.fail(BadRequest)
		return
	}
	order := cmp.Or(form.Get("metadata[order]"), form.Get("description"), form.Encode())
	p.place(x, order, func(serial int) object {
		return object{
			"id": fmt.Sprintf("pi_%d", serial), "object": "payment_intent", "status": "succeeded",
			"amount": amount, "currency": form.Get("currency"), "metadata": object{"order": order},
		}
	})
}

// place makes an order take effect, and answers with result. serial numbers the effects from one.
func (p *Provider) place(x *exchange, order string, result func(serial int) object) {
	p.apply(x, order, func(serial int) answer { return jsonAnswer(http.StatusOK, result(serial)) })
}
