#include "backends/llama/products.h"

#include <stdlib.h>
#include <string.h>

bool gk_products_wants(const gk_products *products, const struct ggml_tensor *node)
{
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID)
        return false;
    if (products->only_layers && strncmp(node->src[0]->name, "blk.", 4) != 0)
        return false;
    const struct ggml_tensor *input = node->src[1];
    return input->type == GGML_TYPE_F32 && input->nb[0] == sizeof(float) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) &&
           products->hooks.wants(products->hooks.context, node->src[0]->name);
}

static bool reserve(gk_products *products, size_t n_rows)
{
    if (n_rows > products->capacity) {
        gk_products_free(products);
        products->rows = malloc(n_rows * sizeof *products->rows);
        products->matrices = malloc(n_rows * sizeof *products->matrices);
        products->tokens = malloc(n_rows * sizeof *products->tokens);
        products->capacity = products->rows && products->matrices && products->tokens ? n_rows : 0;
    }
    return n_rows <= products->capacity;
}

/* No GPU is used, so all data is in this process's memory. */
static const void *row_of(const struct ggml_tensor *tensor, int64_t i1, int64_t i2, int64_t i3)
{
    return (const char *)tensor->data + (size_t)i1 * tensor->nb[1] + (size_t)i2 * tensor->nb[2] +
           (size_t)i3 * tensor->nb[3];
}

/* Lists the rows of a product with experts. Each token has a slot for each of its experts. The input has either a row
 * for each slot, or one row that all slots share. */
static void list_routed(gk_products *products, const struct ggml_tensor *input, const struct ggml_tensor *routing)
{
    size_t n = 0;
    for (int64_t token = 0; token < routing->ne[1]; token++) {
        const char *experts = row_of(routing, token, 0, 0);
        for (int64_t slot = 0; slot < routing->ne[0]; slot++, n++) {
            products->rows[n] = row_of(input, slot % input->ne[1], token, 0);
            products->tokens[n] = (uint32_t)token;
            memcpy(&products->matrices[n], experts + (size_t)slot * routing->nb[0], sizeof(uint32_t));
        }
    }
}

/* Lists the rows of a plain product. If the weight has several matrices, each multiplies an equal share of the input's.
 */
static void list_dense(gk_products *products, const struct ggml_tensor *input, const struct ggml_tensor *weight)
{
    size_t n = 0;
    for (int64_t i3 = 0; i3 < input->ne[3]; i3++) {
        for (int64_t i2 = 0; i2 < input->ne[2]; i2++) {
            for (int64_t i1 = 0; i1 < input->ne[1]; i1++, n++) {
                products->rows[n] = row_of(input, i1, i2, i3);
                products->tokens[n] = (uint32_t)i1;
                products->matrices[n] = (uint32_t)(i2 * weight->ne[2] / input->ne[2]);
            }
        }
    }
}

static gk_product describe(const struct ggml_tensor *node)
{
    return (gk_product){.weight = node->src[0]->name,
                        .input = node->src[1],
                        .routing = node->op == GGML_OP_MUL_MAT_ID ? node->src[2] : NULL,
                        .length = (size_t)node->src[1]->ne[0]};
}

void gk_products_announce(const gk_products *products, const struct ggml_tensor *node, size_t part)
{
    gk_product product = describe(node);
    product.part = part;
    products->hooks.take(products->hooks.context, &product);
}

bool gk_products_report(gk_products *products, const struct ggml_tensor *node)
{
    gk_product product = describe(node);
    product.n_rows = (size_t)(product.routing ? ggml_nelements(product.routing) : ggml_nrows(product.input));
    if (!reserve(products, product.n_rows))
        return false;
    if (product.routing)
        list_routed(products, product.input, product.routing);
    else
        list_dense(products, product.input, node->src[0]);
    product.rows = products->rows;
    product.matrices = products->matrices;
    product.tokens = products->tokens;
    products->hooks.take(products->hooks.context, &product);
    return true;
}

void gk_products_free(gk_products *products)
{
    free(products->rows);
    free(products->matrices);
    free(products->tokens);
}
