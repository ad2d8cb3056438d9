/* Every format file. */
#ifndef GK_QUANT_KERNELS_FORMATS_ALL_H
#define GK_QUANT_KERNELS_FORMATS_ALL_H

#include "quant/kernels/formats/codebook.h"
#include "quant/kernels/formats/floats.h"
#include "quant/kernels/formats/fp4.h"
#include "quant/kernels/formats/iq4.h"
#include "quant/kernels/formats/k.h"
#include "quant/kernels/formats/legacy.h"
#include "quant/kernels/formats/ternary.h"

typedef void block_encoder(lane_block *b);

#endif
