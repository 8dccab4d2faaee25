# Writes the files here, from synthetic values: Rscript make.R
# The study is that of tests/stages/test_r_and_frames.py, which works out the same values.

people <- sprintf("s%03d", 0:119)
beta <- outer(1:40, 1:120, function(cpg, person) (200 + (cpg * 31 + person^2 * cpg) %% 601) / 1000)
dimnames(beta) <- list(sprintf("cg%04d", 0:39), people)
beta[2, 3] <- NA
saveRDS(beta, "beta.rds")
saveRDS(`colnames<-`(beta[, 4:6], c("A", "B", "C")), "panel.rds")

covariates <- data.frame(
  age = 20L + (1:120 * 7L) %% 50L,
  smoking = factor(c(0, 1, 5))[1:120 %% 3 + 1],
  row.names = people
)
note <- "other things may lie beside the table"
double <- function(x) 2 * x
save(covariates, note, double, file = "covariates.RData", compress = "bzip2")

kinds <- data.frame(
  id = c("007", NA, iconv("Zo\u00eb", "UTF-8", "latin1")),
  count = c(1L, NA, -3L),
  order = 1:3,
  barcode = c(200123456789, NA, 0.25),
  group = factor(c("b", NA, "a")),
  flag = c(TRUE, NA, FALSE),
  day = as.Date(c("2020-02-29", NA, "1969-12-31")),
  text = as.character(4:6)
)
kinds$scaled <- scale(1:3)
saveRDS(kinds, "kinds.rds", compress = "xz")
saveRDS(structure(kinds, class = c("tbl_df", "tbl", "data.frame")), "tibble.rds", version = 2)
saveRDS(data.table::as.data.table(kinds[1:8]), "data_table.rds", compress = FALSE)
saveRDS(kinds[c(3, 1), ], "subset.rds")
saveRDS(matrix(c(1L, NA, 3L, 4L), 2, dimnames = list(1:2, c("a", "b"))), "integers.rds")

small <- beta[1:2, 1:2]
save(small, kinds, file = "two.RData")
setClass("GenomicRatioSet", representation(assays = "matrix"))
saveRDS(new("GenomicRatioSet", assays = small), "s4.rds")
saveRDS(list(beta = small), "list.rds")
saveRDS(unname(small), "unnamed.rds")
saveRDS(small, "ascii.rds", ascii = TRUE)
saveRDS(data.frame(id = 1:2, both = I(small)), "nested.rds")
